"""A run's data made ready for training: decoded images, views and teachers, and the jobs that use them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kdedge.data import cache
from kdedge.distill.device import Device
from kdedge.distill.loop import TrainingJob
from kdedge.distill.store import Teacher
from kdedge.distill.views import Images, Views
from kdedge.edge.images.names import UNLABELLED
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.parts import Sample
from kdedge.models.network import Network, build
from kdedge.runs.run import Run
from kdedge.runs.settings import ResolvedSettings


class DataModule:
    def __init__(self, run: Run, settings: ResolvedSettings, device: Device) -> None:
        self.run, self.settings, self.device = run, settings, device
        self.views = Views(self.samples("train"), len(run.classes), settings)

    def samples(self, split: str) -> list[Sample]:
        return self.run.split(split) + (self.run.split(UNLABELLED) if split == "train" else [])

    def decode(self, inputs: Sequence[Preprocess], splits: Sequence[str] = ("train", "val", "test")) -> None:
        """Decode each image once for all of these inputs."""
        if self.device.leads:
            for split in splits:
                if self.samples(split):
                    cache.fill_pixels(self.run.root, self.samples(split), inputs)
        self.device.agree()

    def images(self, split: str, preprocess: Preprocess) -> Images:
        self.decode([preprocess], [split])
        return Images(cache.open_entry(cache.pixels_entry(self.samples(split), preprocess)), self.device)

    def teachers(self, settings: ResolvedSettings) -> list[Teacher]:
        """The run's teachers, with their outputs stored for as many views as these settings will use."""
        stored, found = min(settings.views, settings.epochs), []
        for role in self.run.teacher_roles:
            network = self.run.network(role)
            found.append(Teacher(network, self.images("train", network.preprocess), self.views, stored))
            found[-1].fill()
        return found

    def job(
        self,
        name: str,
        networks: Callable[[], Sequence[Network]],
        preprocess: Preprocess,
        settings: ResolvedSettings,
        **more: Any,
    ) -> TrainingJob:
        train, val = self.images("train", preprocess), self.images("val", preprocess)
        return TrainingJob(name, networks, settings, self.views, train, val, self.run.labels("val"), **more)

    def teacher_job(self, role: str, architecture: str, **more: Any) -> TrainingJob:
        preprocess, settings = self.run.teacher_input, self.settings.for_teacher()
        settings = replace(settings, seed=settings.seed + self.run.teacher_roles.index(role))
        return self.job(
            role,
            lambda: [self._new(architecture, preprocess, True, settings.teacher_pool)],
            preprocess,
            settings,
            **more,
        )

    def baseline_job(self, settings: ResolvedSettings, **more: Any) -> TrainingJob:
        """The student alone, for as many steps: unlabelled frames make the student's epochs longer."""
        settings = replace(settings, epochs=round(settings.epochs * len(self.views) / self.views.labelled))
        preprocess = self.run.student_input
        return self.job(
            "baseline",
            lambda: [self._new(settings.student, preprocess, settings.pretrained)],
            preprocess,
            settings,
            **more,
        )

    def student_job(self, settings: ResolvedSettings, **more: Any) -> TrainingJob:
        preprocess, architectures = self.run.student_input, list(filter(None, (settings.student, settings.mutual)))

        def networks() -> list[Network]:
            return [self._new(architecture, preprocess, settings.pretrained) for architecture in architectures]

        teachers = self.teachers(settings) if settings.alpha or settings.irg else []
        return self.job("student", networks, preprocess, settings, teachers=teachers, **more)

    def _new(self, architecture: str, preprocess: Preprocess, pretrained: bool, pool: str | None = None) -> Network:
        return build(
            architecture,
            len(self.run.classes),
            preprocess,
            pretrained,
            self.settings.weights,
            normalisation=self.run.record.normalisation,
            pool=pool,
        )
