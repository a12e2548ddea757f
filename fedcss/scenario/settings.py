"""Everything in a scenario except its sites: what the server and every site agree on."""

import math
import re
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from fedcss.core.labels import BACKGROUND, Task, fold
from fedcss.scenario.options import (
    Fraction,
    LocalPath,
    Name,
    Names,
    Options,
    as_list,
    chosen,
    invalid,
    resolve_path,
)

WEIGHT_FILES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")

DEFAULT_UPDATES = 20
MOST_FOLDS = 100
SITES_PER_GPU = 4
"""How many sites share one GPU at most, unless `resources.gpus_per_site` says otherwise."""

Side = Annotated[int, Field(ge=32, le=2048)]
Decoder = Literal["deeplabv3", "unet", "fpn", "segformer", "light"]
Rounds = Annotated[int, Field(ge=1, le=100_000)]


class Named(Options):
    """The base of a group of keys in which `name` picks a class, such as a strategy."""

    name: str
    """A shipped name, a `.py` file, a dotted path or an entry point. From Python, also a class."""


class Split(Options):
    """How groups of images are divided into training, validation and test."""

    test: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the images that is set aside for testing, in whole groups."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of the images that is set aside for validation. The test part stays the same."""
    public: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the training images that no site holds and anyone may see, for a whitening."""
    seed: NonNegativeInt = 0
    """The seed of the split, and of the assignment of groups to sites and arrivals."""
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | None = None
    """Cross-validate in place of `test`: one run for each fold, and each group is tested once."""
    fold: NonNegativeInt | None = None
    """The only fold to run, counted from 0. By default, all the `folds` are run."""

    @property
    def test_share(self) -> float:
        """The share of the images that one run tests."""
        return 1 / self.folds if self.folds else self.test

    @model_validator(mode="after")
    def _leave_some_to_train_on(self) -> Self:
        if self.fold is not None and self.fold >= (self.folds or 0):
            cause = f"is 0 to {self.folds - 1}" if self.folds else "needs data.split.folds"
            raise invalid([(("fold",), cause)])
        if self.test_share + self.validation >= 1:
            raise ValueError("test and validation together leave nothing to train on")
        return self


def _image_size(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """A square is always stored as one number, so that it has one identity."""
    try:
        size = validate(value)
    except ValidationError:
        raise ValueError("expected a side, or [height, width], from 32 to 2048 pixels") from None
    return size[0] if isinstance(size, tuple) and size[0] == size[1] else size


class Data(Options):
    """The keys that every data format has."""

    format: str
    """How the data are read: a shipped reader, or your own by its file or its dotted path."""
    image_size: Annotated[Side | tuple[Side, Side], WrapValidator(_image_size)] = 224
    """Images and masks are resized to this: the side of a square, or `[height, width]`."""
    split: Split = Split()
    """How the groups of images are divided into training, validation and test."""
    duplicates: Literal["error", "drop", "keep"] = "error"
    """What to do with copies of one picture that disagree in part, site, label or mask.

    `drop` leaves out those that would leak or contradict, and `keep` uses all as they are given.
    """
    near_duplicates: Literal["group", "keep"] = "group"
    """What to do with images that are nearly identical, such as a video's neighbouring frames.

    `group` keeps them together in training, validation or test. `keep` leaves them where they fall,
    and reports how many are parted.
    """
    rename: dict[Name, Name] = Field(default_factory=dict)
    """New names for classes, with `*` for any text. Classes that get one name are merged."""

    @field_validator("rename")
    @classmethod
    def _keep_background_apart(cls, rename: dict[str, str]) -> dict[str, str]:
        if BACKGROUND in map(fold, (*rename, *rename.values())):
            raise ValueError("background is no class; one that never arrives counts as background")
        return rename


AnyData = Annotated[SerializeAsAny[Data], chosen("data format", "format")]


class Whitening(Options):
    """A projection of the features onto their main directions, fitted on public images."""

    file: LocalPath | None = None
    """A whitening from `fedcss pretrain`. Without one, it is fitted on `data.split.public`."""
    components: Annotated[int, Field(ge=1, le=16_384)] = 128
    """How many of the features' main directions the whitening keeps."""


class Adapter(Options):
    """A few added weights that are trained and sent in place of the encoder's, which stay fixed."""

    name: Literal["lora"] = "lora"
    """The kind of adapter. LoRA adds a product of two thin matrices to a layer's weight."""
    rank: Annotated[int, Field(ge=1, le=1024)] = 16
    """The inner size of the two matrices."""
    alpha: PositiveFloat | None = None
    """The product is multiplied by alpha / rank. By default alpha is the rank."""
    layers: Annotated[tuple[Name, ...], BeforeValidator(as_list)] = ()
    """How the names of the adapted layers end, such as `attn.qkv` or `layer4.*.conv2`.

    By default they are the layers of attention or, in a network without any, all linear layers
    and ungrouped convolutions.
    """


def _name_alone(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _is_weights_file(backbone: str) -> bool:
    return backbone.lower().endswith(WEIGHT_FILES)


class Model(Options):
    """The network that is trained, or the frozen extractor of a strategy that trains none."""

    backbone: Annotated[str, Field(min_length=1)] = "vit_small_patch14_dinov2.lvd142m"
    """The timm name of the encoder, or a file with its weights."""
    architecture: str | None = None
    """The timm name of the network that a weights file fits."""
    pretrained: bool = True
    """Whether the backbone starts from its pretrained weights, or from seeded random ones."""
    network: Annotated[SerializeAsAny[Named] | None, chosen("network", "name")] = None
    """Your own `nn.Module` in place of the backbone, such as `{name: unet.py, width: 16}`."""
    decoder: Decoder | None = None
    """The decoder of segmentation. By default a ResNet gets `deeplabv3`, a plain transformer
    `light`, and any other backbone `fpn`.
    """
    adapter: Annotated[Adapter | None, BeforeValidator(_name_alone)] = None
    """With an adapter, such as `{name: lora, rank: 16}`, only it and the head train and travel."""
    head_width: Annotated[int, Field(ge=8, le=4096, multiple_of=8)] = 256
    """The number of channels of the decoder, at its widest."""
    output_stride: Annotated[Literal[8, 16], BeforeValidator(lambda value: int(str(value)))] = 16
    """How many times smaller than the image the map is that the decoder `deeplabv3` reads."""
    layers: Annotated[int, Field(ge=1, le=4)] = 1
    """How many of the backbone's last stages the decoder `light` or a frozen extractor reads."""
    group_norm: Literal["head", "all"] | None = None
    """GroupNorm takes the place of BatchNorm in the `head`, or in `all` of the network."""
    whitening: Whitening | None = None
    """A projection that decorrelates frozen features, for a classifier from statistics."""

    @field_validator("backbone")
    @classmethod
    def _locate(cls, backbone: str, info: ValidationInfo) -> str:
        if backbone.partition(":")[0].endswith(".py"):
            raise ValueError("expected a timm name or a weights file; code goes in model.network")
        return str(resolve_path(backbone, info)) if _is_weights_file(backbone) else backbone

    @model_validator(mode="after")
    def _pair_file_and_architecture(self) -> Self:
        if self.file and not self.architecture:
            cause = "a weights file needs the timm name of its network here, such as resnet50"
            raise invalid([(("architecture",), cause)])
        if self.architecture and not self.file:
            endings = ", ".join(WEIGHT_FILES)
            cause = f"is only for a backbone that is a weights file, ending in one of {endings}"
            raise invalid([(("architecture",), cause)])
        if self.file and not self.pretrained:
            raise invalid([(("pretrained",), "false would ignore the weights file")])
        return self

    @property
    def file(self) -> Path | None:
        """The weights file, if the backbone is given as one."""
        return Path(self.backbone) if _is_weights_file(self.backbone) else None

    @property
    def timm_name(self) -> str:
        return (self.architecture or self.backbone).removeprefix("timm/")

    @property
    def known_decoder(self) -> Decoder | None:
        """The decoder as far as the names tell. None leaves it to the shape of the encoder."""
        resnet = not self.network and re.search("resne|res2ne|senet154", self.timm_name)
        return self.decoder or ("deeplabv3" if resnet else None)


class Schedule(Options):
    """The training keys that may differ between step 0 and the later steps."""

    rounds: Rounds | None = None
    """The number of federated rounds in a step."""
    updates: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """The gradient updates that a site makes in one round: 20, unless `epochs` is given."""
    epochs: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """The passes that a site makes over its current images in a round, in place of `updates`."""
    learning_rate: PositiveFloat | None = None
    """The head's learning rate at the start of a step. It decays over the step's rounds."""
    encoder_rate_factor: NonNegativeFloat | None = None
    """The encoder learns this many times as fast as the head. 0 freezes it.

    By default it is 0.02 for a plain transformer, 0.2 for other backbones, 0.3 for an adapter,
    and 1 for random weights or your own network.
    """

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.updates and self.epochs:
            raise invalid([(("epochs",), "give updates or epochs, and set the other to null")])
        return self


def _none_one_or_many(value: Any) -> Any:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


class Training(Schedule):
    """How each site trains its network. `updates` and `epochs` count within one round."""

    rounds: Rounds = 10
    """The number of federated rounds in a step."""
    learning_rate: PositiveFloat = 1e-3
    """The head's learning rate at the start of a step. It decays over the step's rounds."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """The sites' optimiser, which starts afresh in each round. SGD has Nesterov momentum 0.9."""
    weight_decay: NonNegativeFloat = 1e-4
    """The optimiser's weight decay."""
    batch_size: Annotated[int, Field(ge=2, le=16_384)] = 16
    """The images in a batch. Batches are always full: a small site repeats its images."""
    milestones: tuple[Fraction, ...] = ()
    """The shares of a step after which the learning rate falls tenfold, such as `[0.6, 0.9]`.

    Without any, it decays smoothly to 0.
    """
    dice_weight: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """In segmentation, the weight of a soft Dice loss that is added to the cross-entropy."""
    focal_gamma: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Above 0, the cross-entropy becomes the focal loss with this exponent. 2 is usual."""
    smallest_crop: Annotated[float, Field(ge=0.001, le=1)] = 0.5
    """The smallest random crop of a training image, as a share of its area."""
    flips: Literal["horizontal", "both"] = "horizontal"
    """Whether training images are mirrored at random only left to right, or top to bottom too."""
    augmentations: Annotated[
        tuple[Annotated[SerializeAsAny[Named], chosen("augmentation", "name")], ...],
        BeforeValidator(_none_one_or_many),
    ] = ()
    """Further random changes to the training images and replay, such as `[colour, rotation]`."""
    loss_stride: Annotated[int, Field(ge=1, le=16)] = 1
    """In segmentation, losses read every n-th row and column, which is much quicker on a CPU."""
    views: Annotated[int, Field(ge=1, le=1000)] = 4
    """How many copies of each image a frozen encoder encodes, once a step, in segmentation.

    The first is the image as it is, and the others are augmented.
    """
    later: Schedule = Schedule()
    """Training keys that have other values in the steps after step 0."""

    def frozen_throughout(self) -> bool:
        """Say whether the encoder is frozen at every step."""
        return all(self.at(step).encoder_rate_factor == 0 for step in (0, 1))

    def at(self, step: int) -> "Training":
        """Return the settings that are in force at a step, with `later` applied."""
        changes: dict[str, Any] = self.later.model_dump(exclude_none=True) if step else {}
        if changes.keys() & {"updates", "epochs"}:
            changes = {"updates": None, "epochs": None, **changes}
        return self.model_copy(update={**changes, "later": Schedule()})


class Participation(Options):
    """Which of the sites take part in a round. By default, all that are present do."""

    sample: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the present sites that the server asks in each round."""
    dropout: Fraction = 0.0
    """The chance that a site, once asked for a round, does not answer."""

    def places(self, present: int) -> int:
        """Count the sites that are asked in a round, out of those that are present."""
        return math.ceil(round(self.sample * present, 6))


class DifferentialPrivacy(Options):
    """Differential privacy by the Gaussian mechanism, for adding or removing one `unit`."""

    epsilon: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """The privacy loss that each site may spend over the whole run. The noise is set to suit it."""
    noise_multiplier: Annotated[float, Field(ge=0.1, le=1e6)] | None = None
    """The standard deviation of the noise divided by the sensitivity, in place of `epsilon`."""
    delta: Annotated[float, Field(ge=1e-12, le=0.01)] = 1e-5
    """The delta of (epsilon, delta) privacy. Keep it well below one over the number of units."""
    unit: Literal["image", "group", "site"] = "group"
    """What is protected: one image, all the images of one group such as a patient, or a site."""
    budget: PositiveFloat | None = None
    """A hard limit: a site releases nothing that would take its epsilon above this."""
    clip: Annotated[float, Field(ge=1e-9, le=1e9)] = 1.0
    """The largest norm of one unit's gradient or, with `unit: site`, of a site's whole update."""
    sample_rate: Annotated[float, Field(ge=1e-6, le=1)] = 0.1
    """The chance of each image or group to be drawn for one update of DP-SGD."""
    replay_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The chance of each image to become a source of replay, as the best cannot be picked."""

    @model_validator(mode="after")
    def _one_strength(self) -> Self:
        if (self.epsilon is None) == (self.noise_multiplier is None):
            raise invalid([(("epsilon",), "give either epsilon or noise_multiplier")])
        return self


class Privacy(Options):
    """The defences that act on whatever leaves a site."""

    min_count: PositiveInt = 10
    """A site withholds the statistics of a class if it has fewer groups of it than this."""
    dp: DifferentialPrivacy | None = None
    """Differential privacy, such as `{epsilon: 8}`. By default there is none."""
    secure_aggregation: bool = False
    """Whether uploads are masked, so that the server sees only their sum over the sites."""

    @property
    def record_dp(self) -> DifferentialPrivacy | None:
        """The settings of differential privacy, if it protects images or groups."""
        return self.dp if self.dp and self.dp.unit != "site" else None


Corruption = Literal[
    "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "gaussian_blur",
    "defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "contrast", "brightness",
    "saturate", "pixelate", "jpeg", "elastic", "spatter", "smoke", "gamma",
]  # fmt: skip


def _corruptions(value: Any) -> Any:
    return get_args(Corruption) if value == "all" else as_list(value)


class Evaluation(Options):
    """Scores beyond the usual ones."""

    corruptions: Annotated[tuple[Corruption, ...], BeforeValidator(_corruptions)] = ()
    """The corruptions under which the last model is scored too. `all` stands for all 18."""
    severities: Annotated[
        tuple[Annotated[int, Field(ge=1, le=5)], ...], BeforeValidator(as_list), Field(min_length=1)
    ] = (1, 2, 3, 4, 5)
    """The strengths at which each of the `corruptions` is applied, from 1, the mildest, to 5."""
    groups: dict[Name, Names] = Field(default_factory=dict)
    """Named sets of classes whose mean score is reported, such as `{tumours: [cancer, HGD]}`."""
    metrics: Annotated[
        tuple[Annotated[SerializeAsAny[Named], chosen("metric", "name")], ...],
        BeforeValidator(as_list),
    ] = ()
    """Your own metrics, which are reported beside the usual ones, or options for a shipped one."""
    every: PositiveInt | None = None
    """Score the validation images after every n-th round too, for `rounds.csv`."""

    @property
    def conditions(self) -> list[tuple[str, int]]:
        """Each corruption at each severity."""
        return list(dict.fromkeys(product(self.corruptions, self.severities)))


class Resources(Options):
    """What one site may use while it works. By default the machine is shared out evenly."""

    cpus_per_site: PositiveInt | None = None
    """The threads of one site. Rounding depends on them, so a resumed run keeps its number."""
    gpus_per_site: Fraction | None = None
    """The share of one GPU that a site may use. With 0, sites keep to the CPU."""


class Settings(Options):
    """A scenario without its sites."""

    name: Name
    """The name of the run and its folder. By default, that of the file without its suffix."""
    description: Annotated[str, BeforeValidator(lambda text: "" if text is None else text)] = ""
    """Free text about the scenario. It has no effect on the run."""
    task: Task
    """Whether the model labels every pixel, or each image as a whole."""
    seed: NonNegativeInt = 0
    """The seed of training, generators and participation. Privacy noise never depends on it."""
    data: AnyData
    """Where the images and labels are, and how they are read and split."""
    model: Model = Model()
    """The network that is trained, or the frozen one that extracts features."""
    strategy: Annotated[SerializeAsAny[Named], chosen("strategy", "name")]
    """The continual learning method, with its own keys, such as `{name: plop, pod: 0.02}`."""
    aggregation: Annotated[
        SerializeAsAny[Named],
        chosen("aggregator", "name", default="fedavg", segmentation="class_aware"),
        Field(default_factory=dict, validate_default=True),
    ]
    """How the server joins the sites' weights.

    The default is `class_aware` in segmentation, and `fedavg` in classification.
    """
    training: Training = Training()
    """How each site trains, under a strategy that trains a network."""
    participation: Participation = Participation()
    """Which of the sites take part in each round. By default, all that are present do."""
    privacy: Privacy = Privacy()
    """The defences that act on whatever leaves a site."""
    evaluation: Evaluation = Evaluation()
    """What is scored beyond the usual scores after each step."""
    resources: Resources = Resources()
    """What each site may use of the machine. By default it is shared out evenly."""
