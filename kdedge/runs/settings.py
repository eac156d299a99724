"""Every setting of `kdedge distill`, and the presets that fill in those left open."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kdedge.edge.images.items import Selection
from kdedge.errors import KdedgeError
from kdedge.runs.declare import check, setting


class Budget(NamedTuple):
    """How long to train: about this many images in all, in no fewer and no more epochs than these."""

    images: int
    least: int
    most: int

    def epochs(self, per_epoch: int) -> int:
        return min(self.most, max(self.least, round(self.images / per_epoch)))


class Preset(NamedTuple):
    teacher: Budget
    student: Budget
    views: int
    side: int  # the student's input has about this many pixels squared
    teacher_scale: float  # the teacher's input, relative to the student's
    mixup: float = 0.0  # a long run learns plain views by heart


PRESETS = {
    "quick": Preset(Budget(7_900, 1, 10), Budget(19_000, 2, 30), views=2, side=160, teacher_scale=1),
    "standard": Preset(Budget(12_600, 2, 20), Budget(32_000, 8, 60), views=4, side=192, teacher_scale=4 / 3),
    "long": Preset(Budget(19_000, 6, 40), Budget(160_000, 40, 200), views=16, side=224, teacher_scale=3 / 2, mixup=0.5),
}
# A map head learns most from the map teacher, so ResNet50 gets less time and fewer pixels.
MAP_PRESETS = {
    "quick": Preset(Budget(1_500, 1, 5), Budget(8_000, 3, 100), views=1, side=160, teacher_scale=0.7),
    "standard": Preset(Budget(3_000, 1, 10), Budget(24_000, 4, 200), views=1, side=192, teacher_scale=0.7),
    "long": Preset(Budget(12_600, 4, 30), Budget(100_000, 20, 500), views=8, side=224, teacher_scale=1),
}
MAP_STUDENTS = ("mobilenet_v3_small", "mobilenet_v3_minimal", "resnet18")
FEW_DEFECTIVE = 40  # training photos; below this a map head decides mostly by oddness, and is trained for that
FEW_IMAGES = 10_000  # below this, early stages are left as pretrained: it is faster, and they would overfit


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user asked for. None leaves a value to the preset and the data."""

    good: tuple[str, ...] = setting((), "a class of parts to accept; may be repeated", metavar="CLASS", section="data")
    group: str | None = setting(None, r"finds the part or lot in a file name, such as '(lot\d+)_'", metavar="REGEX")
    exclude: tuple[str, ...] = setting((), "leave out these files; may be repeated", metavar="GLOB")
    skip_masks: bool = setting(False, "ignore masks and LabelMe files")
    images: str | None = setting(None, "where a CSV file's images are, if not where it says", metavar="FOLDER")
    one_camera: bool = setting(False, "one camera took every class, though their files differ in size, depth or colour")
    unlabelled: str | None = setting(None, "a folder of frames for the teacher to label", metavar="FOLDER")
    from_: str | None = setting(None, "keep this run's splits, preprocessing and class indices", metavar="RUN")
    size: str | None = setting(None, "the student's input (default: follows the frames' shape)", metavar="N|WxH")
    roi: str | None = setting(None, "look at this region of each frame only", metavar="X,Y,W,H")
    defect_px: float | None = setting(
        None, "the smallest defect's width in the frame, which must stay visible", above=0
    )
    white_level: int | None = setting(None, "white in 16-bit frames (default: from the data)", least=1, most=65535)

    student: str = setting(
        "mobilenet_v3_small",
        "that, the faster mobilenet_v3_minimal, resnet18 or any timm name",
        metavar="NAME",
        section="networks",
    )
    head: str | None = setting(
        None,
        "a cut network that maps defects, or the whole one (default: map, for the three named students with --good)",
        choices=("map", "whole"),
    )
    map_teacher: str | None = setting(
        None,
        "the frozen network whose features a map head learns: a timm name or none (default: dinov2)",
        metavar="NAME",
    )
    pretrained: bool = setting(True, "start the student from ImageNet weights")
    baseline: bool = setting(True, "also train the student alone")
    weights: str | None = setting(None, "take pretrained weights from here, not from the network", metavar="FOLDER")
    teacher: tuple[str, ...] = setting(
        ("resnet50",), "a timm name to fine-tune, a run, a weights file or none; may be repeated", metavar="TEACHER"
    )
    teacher_size: str | None = setting(
        None, "the teacher's input (default: by preset; 224 for a file)", metavar="N|WxH"
    )
    teacher_pool: str = setting(
        "avgmax",
        "a new teacher's pooling; the maximum keeps a small defect from being averaged away",
        choices=("avgmax", "avg"),
    )
    teacher_arch: str = setting("resnet50", "the network in a weights file", metavar="NAME")
    teacher_classes: str | None = setting(None, "a weights file's class order (default: sorted)", metavar="A,B,...")
    teacher_mean: str = setting("0.485,0.456,0.406", "a weights file's input mean, from 0 to 1", metavar="R,G,B")
    teacher_std: str = setting("0.229,0.224,0.225", "a weights file's input deviation", metavar="R,G,B")
    teacher_unseen: bool = setting(False, "a weights file has seen none of DATA's parts, so kdedge may make the splits")
    mutual: str | None = setting(None, "train this network beside the student, each matching the other", metavar="NAME")

    preset: str = setting("standard", "how long to train", choices=tuple(PRESETS), section="training")
    epochs: int | None = setting(None, "the student's epochs (default: by preset and data size)", least=1)
    teacher_epochs: int | None = setting(None, "the teacher's epochs (default: likewise)", least=1)
    optimizer: str = setting("adamw", "the student's optimiser", choices=("adamw", "sgd"))
    lr: float | None = setting(
        None,
        "the student's peak learning rate (default: 0.003 with a map head, else 0.0005, or 0.002 from a random "
        "start; 25 times that with sgd)",
        above=0,
    )
    teacher_lr: float = setting(1e-4, "the teacher's peak learning rate, with AdamW", above=0)
    weight_decay: float | None = setting(None, "default: 0.05; 0.0005 with sgd", least=0)
    batch_size: int | None = setting(
        None, "images in one pass, over all ranks (default: 16 with a map head, else 32)", least=2
    )
    accumulate: int = setting(1, "passes in one optimiser step", least=1)
    freeze: int | None = setting(
        None,
        "the student's early stages to leave as pretrained, stem included; with any, depthwise filters stay too",
        least=0,
    )
    teacher_freeze: int | None = setting(
        None, "the same for the teacher (both: 3, or 2 under a map head; 0 from 10,000 images)", least=0
    )
    freeze_norms: bool = setting(False, "keep the student's pretrained BatchNorm statistics in every stage")
    seed: int = setting(0, "for new weights, dropout and the order of images", least=0, most=2**31 - 1)
    device: str = setting("auto", "where to train", choices=("auto", "cpu", "cuda"))
    amp: str = setting("auto", "mixed precision; auto uses it where it is faster", choices=("auto", "on", "off"))

    temperature: float | None = setting(
        None, "softens the probabilities (default: 1, or 2 from six classes)", above=0, section="losses"
    )
    alpha: float | None = setting(
        None,
        "the teacher's share: 0 is labels only, 1 the teacher only (default: 0.3 with a map head, else 0.7)",
        least=0,
        most=1,
    )
    dense: float | None = setting(
        None, "the weight of the map teacher's features (default: 16, or 4 with few defects)", least=0
    )
    irg: float | None = setting(None, "the weight of the IRG loss (default: 3, or 0 from ten classes)", least=0)
    irg_form: str = setting("relation", "which IRG loss", choices=("relation", "graph"))
    irg_ramp: bool = setting(True, "raise the IRG weight, twice at most, when validation stalls")
    projector: str = setting("none", "maps the student's channels before IRG", choices=("none", "conv", "conv-bn"))
    projector_lr: float | None = setting(None, "default: the student's", above=0)

    views: int | None = setting(None, "stored views of each image; 0 runs the teacher live", least=0, section="views")
    flips: str | None = setting(
        None,
        "mirror images (default: both, less any that makes one class look like another)",
        choices=("both", "horizontal", "vertical", "none"),
    )
    jitter: float | None = setting(
        None,
        "shrink, shift and turn by up to this share, never cropping "
        "(default: 0.2 with a map head and many defects, else 0)",
        least=0,
        most=0.5,
    )
    light: float | None = setting(
        None,
        "vary brightness and contrast by up to this share (default: 0.35 with a map head and many defects, else 0.2)",
        least=0,
        most=0.9,
    )
    shading: float = setting(0.2, "make the light uneven by up to this share", least=0, most=0.5)
    mixup: float | None = setting(
        None, "the share of views blended with another image (default: by preset)", least=0, most=1
    )
    balance: float = setting(0.5, "repeat rare classes: 0 never, 1 until all are equal", least=0, most=1)

    def __post_init__(self) -> None:
        check(self, Settings)
        if self.teacher == ("none",) and not (self.mutual or self.has_map):
            raise KdedgeError(
                "--teacher none needs --mutual or a map head. "
                "To train on labels alone, keep the teacher and set --alpha 0 --irg 0."
            )
        if not self.teacher or ("none" in self.teacher and len(self.teacher) > 1):
            raise KdedgeError("--teacher is none, or one or more teachers.")

    @property
    def selection(self) -> Selection:
        return Selection(self.group, self.exclude, self.skip_masks, self.images)

    @property
    def has_map(self) -> bool:
        return self.head == "map" or (self.head is None and bool(self.good) and self.student in MAP_STUDENTS)

    def resolved(
        self, classes: int, images: int, labelled_rows: int, rows: int, pixels: int = 0, defective: int = FEW_DEFECTIVE
    ) -> "ResolvedSettings":
        """With every open training setting filled in, for a training set of this size and an input of `pixels`."""
        maps, sgd, frozen = self.has_map, self.optimizer == "sgd", 3 * (images < FEW_IMAGES)
        preset = (MAP_PRESETS if maps else PRESETS)[self.preset]
        freeze = min(frozen, 2 if maps else frozen) * self.pretrained if self.freeze is None else self.freeze
        lr = self.lr or (3e-3 if maps else 5e-4 if self.pretrained else 2e-3) * (25 if sgd else 1)
        # Strong changes keep labels from being learnt by heart, but blur the oddness.
        labelled = maps and defective >= FEW_DEFECTIVE
        asks_for_irg = self.alpha == 0 or self.irg_form != "relation" or self.projector != "none"
        # A map head learns at every place, so it needs fewer images of a larger input, down to half as many.
        cost = min(2, max(1, pixels / preset.side**2)) if maps else 1
        defaults: dict[str, Any] = {
            "epochs": preset.student.epochs(round(rows * cost)),
            "teacher_epochs": preset.teacher.epochs(labelled_rows),
            "head": "map" if maps else "whole",
            "map_teacher": "dinov2" if maps else "none",
            "dense": 16.0 if labelled else 4.0 * maps,
            "alpha": 0.3 if maps else 0.7,
            "jitter": 0.2 if labelled else 0.0,
            "light": 0.35 if labelled else 0.2,
            "batch_size": 16 if maps else 32,
            "views": preset.views,
            "flips": "both",
            "mixup": preset.mixup,
            # Softening brings out how the wrong classes rank. With few of them it only asks for the teacher's margins.
            # Past 2, a small student spends itself on the teacher's least likely classes.
            "temperature": 1.0 if classes <= 5 else 2.0,
            # A few logits say little about an image, and IRG adds to them. Many say enough, and it only competes.
            "irg": 3.0 if classes < 10 or asks_for_irg else 0.0,
            "lr": lr,
            "projector_lr": lr,
            "weight_decay": 5e-4 if sgd else 0.05,
            "freeze": freeze,
            "teacher_freeze": frozen,
        }
        filled = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return ResolvedSettings(**vars(self) | filled)


@dataclass(frozen=True, kw_only=True)
class ResolvedSettings(Settings):
    """What training goes by."""

    epochs: int = field()
    teacher_epochs: int = field()
    head: str = field()
    map_teacher: str = field()
    dense: float = field()
    alpha: float = field()
    jitter: float = field()
    light: float = field()
    batch_size: int = field()
    views: int = field()
    flips: str = field()
    mixup: float = field()
    temperature: float = field()
    irg: float = field()
    lr: float = field()
    projector_lr: float = field()
    weight_decay: float = field()
    freeze: int = field()
    teacher_freeze: int = field()

    def for_teacher(self) -> "ResolvedSettings":
        own = {"epochs": self.teacher_epochs, "lr": self.teacher_lr, "freeze": self.teacher_freeze}
        return replace(self, optimizer="adamw", weight_decay=0.05, freeze_norms=False, **own)  # type: ignore[arg-type]
