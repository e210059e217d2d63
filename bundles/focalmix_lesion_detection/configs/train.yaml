# FocalMix: semi-supervised 3D lesion detection. docs/README.md explains each key.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
unlabeled_dir: null
output_dir: runs/focalmix_lesion_detection
cache_dir: null
frame: LPS
lesion_classes: null
unannotated: null
modality: auto
labeled_fraction: 1.0
unlabeled_fraction: 1.0
fold: null
folds: 5
split_seed: null

method: auto
size: auto
seed: 0
device: auto
amp: auto
num_workers: auto
compile: false
tensorboard: false
pretrained: false
start_from: null

# Null takes the value from `methods`, else from `sizes`. A null spacing is planned from the data.
epochs: null
steps_per_epoch: null
batch_size: null
unlabeled_share: null
learning_rate: null
spacing: null
patch_size: null
anchors_per_cell: null
widths: null
blocks: null
pyramid_width: null
scout_rounds: null
scout_megavoxels: null
unlabeled_patches: null
image_mixup: null
object_mixup: null
warmup: null
scout_views: null

# The baseline, which every method shares.
weight_decay: 0.01
ema_decay: 0.99
rotate: true
zoom: 1.5
hard_negatives: true
lesion_weight: 2.0
test_views: 4

# Guesses on unlabeled scans, and their guards.
guess_views: 4
temperature: 0.7
soft_targets: true
averaged_teacher: true
guess_floor: 0.5
lesion_factor: 1.4

methods:
  auto:
    {unlabeled_patches: pseudo_labels, image_mixup: false, object_mixup: false, warmup: 0.3, scout_views: 4,
     unlabeled_share: 0.75}
  paper: {unlabeled_patches: candidates, image_mixup: true, object_mixup: true, warmup: 0.4, scout_views: 1}
  supervised:
    {unlabeled_patches: random, image_mixup: false, object_mixup: false, warmup: 0, scout_views: 4, unlabeled_share: 0}

sizes:
  tiny:
    {epochs: 4, steps_per_epoch: 50, batch_size: 4, unlabeled_share: 0.5, learning_rate: 0.01, patch_size: 24,
     anchors_per_cell: 2, widths: [8, 16, 32], blocks: [0, 1, 1], pyramid_width: 16, scout_rounds: 1, scout_megavoxels: 20}
  small:
    {epochs: 10, steps_per_epoch: 400, batch_size: 8, unlabeled_share: 0.5, learning_rate: 0.003, patch_size: 32,
     anchors_per_cell: 2, widths: [16, 32, 64], blocks: [1, 1, 1], pyramid_width: 16, scout_rounds: 2, scout_megavoxels: 250}
  medium:
    {epochs: 40, steps_per_epoch: 500, batch_size: 16, unlabeled_share: 0.5, learning_rate: 0.002, patch_size: 64,
     anchors_per_cell: 2, widths: [32, 64, 96, 128], blocks: [1, 2, 3, 3], pyramid_width: 32, scout_rounds: 4,
     scout_megavoxels: 20000, gpu_gib: 6}
  paper:
    {epochs: 400, steps_per_epoch: 50, batch_size: 16, unlabeled_share: 0.5, learning_rate: 0.001, patch_size: 160,
     anchors_per_cell: 1, widths: [32, 64, 96, 128], blocks: [2, 4, 6, 8], pyramid_width: 64, scout_rounds: 4,
     scout_megavoxels: 20000}

experiment:
  _target_: monai_ssl_plugin.bundle.TrainingRun
  job: detection
options: $@experiment.options
plan: $@experiment.plan
anchors: $@plan.anchor_grid()

network_def:
  _target_: monai_ssl_plugin.networks.PyramidDetector
  _requires_: "@experiment"
  in_channels: $len(@plan.windows)
  classes: $len(@plan.classes)
  anchors_per_cell: $len(@plan.anchor_sizes[0])
  widths: $@options.widths
  blocks: $@options.blocks
  pyramid_width: $@options.pyramid_width
network: $@experiment.prepare_network(@network_def)
teacher:
  _target_: monai_ssl_plugin.handlers.EMATeacher
  student: "@network"
  decay: $@options.ema_decay
optimizer:
  _target_: torch.optim.AdamW
  params: $@network.parameters()
  lr: $@options.learning_rate
  weight_decay: $@options.weight_decay
  fused: true
loss:
  _target_: monai_ssl_plugin.methods.FocalMixLoss

train:
  scans: $@experiment.task.dataset(@experiment.cases.labeled() + @experiment.unlabeled)
  dataset:
    _target_: monai_ssl_plugin.data.LesionPatches
    scans: "@train#scans"
    plan: "@plan"
    steps_per_epoch: $@options.steps_per_epoch
    batch_size: $@options.batch_size
    unlabeled_per_batch: $@options.unlabeled_per_batch
    first_unlabeled_step: $round(@options.warmup * @options.epochs * @options.steps_per_epoch)
    zoom: $@options.zoom
    rotate: $@options.rotate
    seed: $@options.seed
  dataloader:
    _target_: torch.utils.data.DataLoader
    dataset: "@train#dataset"
    batch_size: $@options.batch_size
    collate_fn: $monai_ssl_plugin.data.collate_patches
    num_workers: $@options.num_workers
    pin_memory: $@options.device.type == 'cuda'
  augment:
    _target_: monai_ssl_plugin.transforms.RandBatchIntensity
  step:
    _target_: monai_ssl_plugin.methods.FocalMixStep
    anchors: "@anchors"
    classes: $len(@plan.classes)
    guesser: $@teacher.network if @options.averaged_teacher else @network
    augment: "@train#augment"
    views: $@options.guess_views
    temperature: $@options.temperature
    floor: $@options.guess_floor
    soft_targets: $@options.soft_targets
    image_mixup: $@options.image_mixup
    object_mixup: $@options.object_mixup
    lesion_weight: $@options.lesion_weight
    amp: $@options.amp
  inferer:
    _target_: monai_ssl_plugin.inferers.AutocastInferer
    amp: $@options.amp
  scout:
    _target_: monai_ssl_plugin.handlers.Scout
    patches: "@train#dataset"
    evaluator:
      _target_: monai_ssl_plugin.inferers.CaseEvaluator
      dataset: "@train#scans"
      network: $@teacher.network
      inferer:
        _target_: monai_ssl_plugin.inferers.TiledDetector
        anchors: "@anchors"
        views: $@options.scout_views
        amp: $@options.amp
      device: $@options.device
    hard_negatives: $@options.hard_negatives
    unlabeled: $@options.unlabeled_patches
    rounds: $@options.scout_rounds
    megavoxels: $@options.scout_megavoxels
    lesion_factor: $@options.lesion_factor
    floor: $@options.guess_floor
  best: $@experiment.best_model(@validate#evaluator)
  history:
    _target_: monai_ssl_plugin.handlers.History
    sources: ["@loss", "@train#step"]
  handlers:
    - {_target_: monai_ssl_plugin.handlers.DivergenceGuard, network: "@network"}
    - {_target_: monai_ssl_plugin.handlers.CosineSchedule, optimizer: "@optimizer"}
    - "@teacher"
    - "@train#best"
    - "@train#history"
    - "@train#scout"
    - {_target_: monai_ssl_plugin.handlers.EpochSeeder, seed: $@options.seed, parts: ["@train#dataset", "@train#step"]}
    - _target_: monai_ssl_plugin.handlers.Checkpointer
      path: $@experiment.checkpoint
      parts:
        {network: "@network", optimizer: "@optimizer", teacher: "@teacher", scout: "@train#scout", best: "@train#best",
         history: "@train#history"}
  trainer:
    _target_: monai.engines.SupervisedTrainer
    device: $@options.device
    max_epochs: $@options.epochs
    train_data_loader: "@train#dataloader"
    network: $monai_ssl_plugin.distributed.parallel(@network)
    optimizer: "@optimizer"
    loss_function: "@loss"
    prepare_batch: "@train#step"
    inferer: "@train#inferer"
    train_handlers: "@train#handlers"
    compile: $@options.compile
    non_blocking: true
    optim_set_to_none: true
    decollate: false

validate:
  dataset: $@experiment.task.dataset(@experiment.cases.labeled('val'))
  inferer:
    _target_: monai_ssl_plugin.inferers.TiledDetector
    anchors: "@anchors"
    views: 1
    amp: $@options.amp
  evaluator:
    _target_: monai_ssl_plugin.inferers.CaseEvaluator
    dataset: "@validate#dataset"
    network: $@teacher.network
    inferer: "@validate#inferer"
    device: $@options.device

inferer:
  _target_: monai_ssl_plugin.inferers.TiledDetector
  anchors: "@anchors"
  views: $@options.test_views
  amp: $@options.amp

run:
  - $@experiment.fit(@train#trainer, @train#best, @train#history, @inferer)
