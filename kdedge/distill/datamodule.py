"""A run's data made ready for training: decoded images, views and teachers, and the jobs that use them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kdedge.data import cache
from kdedge.data.annotations import load_masks
from kdedge.distill.dense import Dense, stored_maps
from kdedge.distill.device import Device
from kdedge.distill.loop import TrainingJob
from kdedge.distill.store import Teacher
from kdedge.distill.views import Crops, Images, Views, crop_share
from kdedge.edge.images.names import UNLABELLED
from kdedge.edge.images.pixels import Preprocess, resize
from kdedge.edge.parts import Sample
from kdedge.files import sha256
from kdedge.models.network import Network, build
from kdedge.runs.run import Run
from kdedge.runs.settings import FEW_DEFECTIVE, ResolvedSettings


class DataModule:
    def __init__(self, run: Run, settings: ResolvedSettings, device: Device) -> None:
        self.run, self.settings, self.device = run, settings, device
        samples, preprocess = self.samples("train"), run.student_input
        labels = np.array([sample.label for sample in samples])
        self._good, self._crops = (labels >= 0) & ~run.rule.defective(labels), None
        self._annotated = settings.has_map and any(sample.annotation for sample in samples)
        if self._annotated and crop_share(preprocess) != (1, 1):
            masks = self._masks(preprocess)
            self._crops = Crops(crop_share(preprocess), masks, ~self._good & ~masks.any((1, 2, 3)))
        self.views = Views(samples, len(run.classes), settings, self._crops)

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

    def dense(self, preprocess: Preprocess, settings: ResolvedSettings) -> Dense:
        """For a map head at this input. The map teacher sees the run's own, so its maps serve every input."""
        masks = Images(self._masks(self.run.student_input), self.device) if self._annotated else None
        if settings.map_teacher == "none":
            return Dense(masks)
        own, samples = self.run.student_input, self.samples("train")
        maps, marked, marked_maps = stored_maps(
            settings.map_teacher, settings.weights, own, self.images("train", own), samples, self._good
        )
        if preprocess != own:
            marked = np.array(
                [[resize(plane, preprocess.width, preprocess.height) for plane in each] for each in marked]
            )
        rows = [Sample("", 0, "train", None, "", "", sha256(b"%d" % number)) for number in range(len(marked))]
        nowhere = np.zeros((len(rows), 1, 1, 1), np.uint8)
        crops = self._crops and self._crops._replace(masks=nowhere, unknown=np.zeros(len(rows), bool))
        views = Views(rows, 1, replace(settings, mixup=0), crops)
        own_maps, pixels, their_maps = (Images(each, self.device) for each in (maps, marked, marked_maps))
        dense = Dense(masks, own_maps, pixels, their_maps, views)
        few = self.run.rule.defective(self.views.labels).sum() < FEW_DEFECTIVE
        return dense._replace(marked_share=1) if few else dense  # the marks are then all that is odd

    def _masks(self, preprocess: Preprocess) -> np.ndarray:
        if self.device.leads:
            load_masks(self.run.root, self.samples("train"), preprocess)
        self.device.agree()
        return load_masks(self.run.root, self.samples("train"), preprocess)

    def job(
        self,
        name: str,
        networks: Callable[[], Sequence[Network]],
        preprocess: Preprocess,
        settings: ResolvedSettings,
        **more: Any,
    ) -> TrainingJob:
        train, val = self.images("train", preprocess), self.images("val", preprocess)
        return TrainingJob(
            name,
            networks,
            settings,
            self.views,
            train,
            val,
            self.run.labels("val"),
            validates=self.run.validates,
            **more,
        )

    def teacher_job(self, role: str, architecture: str, **more: Any) -> TrainingJob:
        preprocess, settings = self.run.teacher_input, self.settings.for_teacher()
        settings = replace(settings, seed=settings.seed + self.run.teacher_roles.index(role))
        return self.job(
            role,
            lambda: [self._new(architecture, preprocess, True, pool=settings.teacher_pool)],
            preprocess,
            settings,
            **more,
        )

    def baseline_job(self, settings: ResolvedSettings, **more: Any) -> TrainingJob:
        """The student alone, for as many steps: unlabelled frames make the student's epochs longer."""
        settings = replace(settings, epochs=round(settings.epochs * len(self.views) / self.views.labelled))
        preprocess, settings = self.run.student_input, replace(settings, map_teacher="none")
        return self.job(
            "baseline",
            lambda: [self._student(settings)],
            preprocess,
            settings,
            dense=self.dense(preprocess, settings),
            **more,
        )

    def student_job(self, settings: ResolvedSettings, **more: Any) -> TrainingJob:
        preprocess, peers = self.run.student_input, [settings.mutual] if settings.mutual else []

        def networks() -> list[Network]:
            return [self._student(settings), *(self._new(name, preprocess, settings.pretrained) for name in peers)]

        teachers = self.teachers(settings) if settings.alpha or settings.irg else []
        return self.job(
            "student", networks, preprocess, settings, teachers=teachers, dense=self.dense(preprocess, settings), **more
        )

    def _student(self, settings: ResolvedSettings) -> Network:
        defective = [name not in self.run.good for name in self.run.classes] if settings.has_map else None
        return self._new(settings.student, self.run.student_input, settings.pretrained, defective=defective)

    def _new(self, architecture: str, preprocess: Preprocess, pretrained: bool, **head: Any) -> Network:
        return build(
            architecture,
            len(self.run.classes),
            preprocess,
            pretrained,
            self.settings.weights,
            normalisation=self.run.record.normalisation,
            **head,
        )
