"""A run's data made ready for training: decoded images, views and teachers, from which lessons are put together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kdedge.data import cache
from kdedge.data.pixels import Preprocess
from kdedge.data.sample import UNLABELLED, Sample
from kdedge.distill.device import Device
from kdedge.distill.loop import Lesson
from kdedge.distill.settings import Settings
from kdedge.distill.store import Teacher
from kdedge.distill.views import Images, Views
from kdedge.model.network import Network, build
from kdedge.model.run import Run


class Course:
    def __init__(self, run: Run, settings: Settings, device: Device) -> None:
        self.run, self.settings, self.device = run, settings, device
        self.views = Views(self.samples("train"), len(run.classes), settings)

    def samples(self, split: str) -> list[Sample]:
        return self.run.split(split) + (self.run.split(UNLABELLED) if split == "train" else [])

    def labels(self, split: str) -> np.ndarray:
        return np.array([sample.label for sample in self.run.split(split)], np.int64)

    def decode(self, specs: Sequence[Preprocess], splits: Sequence[str] = ("train", "val", "test")) -> None:
        """Decode each image once for all of these inputs."""
        if self.device.leads:
            for split in splits:
                if self.samples(split):
                    cache.fill_pixels(self.run.root, self.samples(split), specs)
        self.device.agree()

    def images(self, split: str, spec: Preprocess) -> Images:
        self.decode([spec], [split])
        return Images(cache.open_entry(cache.pixels_entry(self.samples(split), spec)), self.device)

    def teachers(self, settings: Settings) -> list[Teacher]:
        """The run's teachers, with their outputs stored for as many views as these settings will use."""
        stored, found = min(settings.views or 0, settings.epochs or 0), []
        for role in self.run.teacher_roles:
            network = self.run.network(role)
            found.append(Teacher(network, self.images("train", network.preprocess), self.views, stored))
            found[-1].fill()
        return found

    def lesson(
        self, name: str, networks: Callable[[], Sequence[Network]], spec: Preprocess, settings: Settings, **more: Any
    ) -> Lesson:
        train, val = self.images("train", spec), self.images("val", spec)
        return Lesson(name, networks, settings, self.views, train, val, self.labels("val"), **more)

    def teacher_lesson(self, role: str, architecture: str, **more: Any) -> Lesson:
        spec, settings = self.run.teacher_input, self.settings.for_teacher()
        settings = replace(settings, seed=settings.seed + self.run.teacher_roles.index(role))
        return self.lesson(
            role, lambda: [self._new(architecture, spec, True, settings.teacher_pool)], spec, settings, **more
        )

    def baseline_lesson(self, settings: Settings, **more: Any) -> Lesson:
        """The student alone, for as many steps: unlabelled frames make the student's epochs longer."""
        settings = replace(settings, epochs=round((settings.epochs or 1) * len(self.views) / self.views.labelled))
        spec = self.run.student_input
        return self.lesson(
            "baseline", lambda: [self._new(settings.student, spec, settings.pretrained)], spec, settings, **more
        )

    def student_lesson(self, settings: Settings, **more: Any) -> Lesson:
        spec, names = self.run.student_input, filter(None, (settings.student, settings.mutual))
        architectures = list(names)

        def networks() -> list[Network]:
            return [self._new(architecture, spec, settings.pretrained) for architecture in architectures]

        teachers = self.teachers(settings) if settings.alpha or settings.irg else []
        return self.lesson("student", networks, spec, settings, teachers=teachers, **more)

    def _new(self, architecture: str, spec: Preprocess, pretrained: bool, pool: str | None = None) -> Network:
        return build(
            architecture,
            len(self.run.classes),
            spec,
            pretrained,
            self.settings.weights,
            light=self.run.record["light"],
            pool=pool,
        )
