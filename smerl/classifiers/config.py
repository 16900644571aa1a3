"""Settings that every supervised method shares. Flags and study keys derive from these fields."""

from dataclasses import dataclass

from smerl.errors import InputError, unknown
from smerl.settings import check_fields, within

CHECKPOINT_RULES = ("val-accuracy", "val-balanced", "val-worst-group", "val-loss", "val-accuracy-mi", "last")
ADAPTATIONS = ("batch-norm", "entropy")
AUGMENTATIONS = ("autoaugment", "augmix", "pixmix")
ARCHITECTURE = ("model", "hidden", "batch_norm", "raw_inputs", "anchors", "encoder", "fine_tune", "max_tokens")
"""The settings that decide a trunk's shape, and what it is fed."""
MOST_SNAPSHOTS, MOST_ANCHORS = 200, 256


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    steps: int | None = within(None, 1, 10**9)
    """Updates. By default, enough for ten passes over the training rows, and at least 1,000."""
    batch_size: int = within(128, 1, 10**6)
    """Rows in one update, drawn with replacement."""
    full_batch: bool = False
    """Every update sees every training row."""
    learning_rate: float = within(1e-3, 0, 1000)
    """AdamW's step size."""
    weight_decay: float = within(0.01, 0, 1000)
    """AdamW's decoupled weight decay."""
    l2: float = within(0.0, 0, 1000)
    """Weight of the sum of squared parameters in the loss itself."""
    model: str | None = None
    """mlp, cnn, or module:factory. By default, cnn for images and mlp for the rest."""
    hidden: tuple[int, ...] = within((256, 256), 1, 8192)
    """Widths of the MLP's hidden layers; with none it is linear. The CNN ends in the last."""
    batch_norm: bool = False
    """Batch normalisation after each layer of the MLP or CNN."""
    raw_inputs: bool = False
    """Do not standardise arrays and images. Pixels then run from 0 to 1."""
    anchors: int | None = within(None, 2, MOST_ANCHORS)
    """Δ-UQ: learn from [c, x - c], with c a random anchor, and predict the mean over this many stored anchors."""
    encoder: str | None = None
    """A pretrained image or text encoder, by its Hugging Face name or folder. The model goes on top of it."""
    fine_tune: bool = False
    """Train the encoder too. Otherwise it is frozen, and its features are cached."""
    encoder_learning_rate: float = within(2e-5, 0, 1000)
    """The step size of an encoder that is fine-tuned."""
    max_tokens: int = within(256, 4, 8192)
    """A text encoder reads no more of a text than this."""
    start_from: str | None = None
    """A run whose preprocessing and trunk to start from; and its head, if it has one for the same classes."""
    freeze_trunk: bool = False
    """Train only heads on that trunk, whose features are then computed once."""
    augment: tuple[str, ...] = ()
    """For images: autoaugment, augmix or pixmix."""
    mixup: float | None = within(None, 0, 1000)
    """Mixup's α: blend each row with another."""
    adversarial: float | None = within(None, 0, 10**6)
    """Train on PGD's inputs within this radius. Pixels run from 0 to 1, and a table's unit is a standard deviation."""
    adversarial_l2: bool = False
    """That radius is in L2, not L∞."""
    attack_steps: int | None = within(None, 1, 1000)
    """PGD's steps in training, by default 7. Each costs about half an update."""
    adapt: str | None = None
    """At test time, adapt to the rows at hand: by their batch-norm statistics, or also by minimising entropy."""
    snapshot_every: int | None = within(None, 1, 10**9)
    """Updates between further checkpoints to keep, for a choice on target labels."""
    checkpoint: str = "val-accuracy"
    """The weights to keep: the best by val-accuracy, val-balanced, val-worst-group or val-loss; or the last."""
    validate_every: int | None = within(None, 1, 10**9)
    """Updates between validations. By default they take under a tenth of the time, or more with anchors or attacks."""
    show_examples: bool = False
    """Keep a few of your images, and the names of misjudged files and rows, in the run for its reports."""
    keep_rare_values: bool = False
    """Store categories and words that fewer than 10 rows share. Whoever gets the run or its export can read them."""

    def __post_init__(self) -> None:
        check_fields(self)
        if self.checkpoint not in CHECKPOINT_RULES:
            raise unknown("checkpoint rule", self.checkpoint, CHECKPOINT_RULES)
        if self.model not in (None, "mlp", "cnn") and ":" not in str(self.model):
            raise unknown("model", self.model, ["mlp", "cnn", "module:factory"])
        if self.fine_tune and not self.encoder:
            raise InputError("fine_tune needs an encoder.")
        if self.freeze_trunk and not self.start_from:
            raise InputError("freeze_trunk needs a run to start from.")
        if self.adapt not in (None, *ADAPTATIONS):
            raise unknown("adaptation", self.adapt, ADAPTATIONS)
        for name in (name for name in self.augment if name not in AUGMENTATIONS):
            raise unknown("augmentation", name, AUGMENTATIONS)
        if (self.adversarial_l2 or self.attack_steps) and self.adversarial is None:
            raise InputError("adversarial_l2 and attack_steps need the radius in adversarial.")
        if self.anchors and self.fine_tune:
            raise InputError("Anchors are kept as features, which a fine-tuned encoder would outdate.")
        if self.batch_norm and self.batch_size < 2:
            raise InputError("batch_norm needs a batch_size of 2 or more.")
        if len(self.hidden) > 100:
            raise InputError("hidden has more than 100 layers.")

    def total_steps(self, rows: int) -> int:
        return self.steps or max(1000, 10 * rows // self.batch_size)
