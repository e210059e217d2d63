# MGIML: cancer grading with radiology or pathology missing. docs/README.md explains each key.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: runs/mgiml_cancer_grading
cache_dir: null
modality: auto
slide_mpp: null
grades: null
missing_rates: null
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
start_from: null

# Null takes the value from `methods`, else from `sizes`, else from `defaults`.
pretrained: null
epochs: null
steps_per_epoch: null
batch_size: null
learning_rate: null
backbone: null
image_size: null
frozen_stages: null
tile_mpp: null
tiles: null
tiles_per_step: null
memory_items: null
rotation_interval: null
paths: null
complete_only: null
modality_dropout: null
mh_complete: null
rg_direction: null
rg_magnitude: null
pool_logits: null

weight_decay: 0.01
ema_decay: 0.99
dropout: 0.2
class_weight_power: 0.5
flips: true
test_views: 4
cmb_weight: 0.5
fmc_weight: 0.1

methods:
  auto: {paths: mgiml, rg_magnitude: true}
  paper: {paths: mgiml, mh_complete: true, rg_direction: true, rg_magnitude: true, pool_logits: false}
  supervised: {paths: separate}
  complete_only: {paths: plain, complete_only: true, pool_logits: false}
  modality_dropout: {paths: plain, modality_dropout: 0.5}

sizes:
  tiny:
    {epochs: 3, steps_per_epoch: 15, batch_size: 8, learning_rate: 0.002, pretrained: false, backbone: test_resnet,
     image_size: 48, tile_mpp: 2.0, tiles: 4, tiles_per_step: 2, memory_items: 16, rotation_interval: 4}
  small:
    {epochs: 4, steps_per_epoch: 100, batch_size: 32, learning_rate: 0.0002, pretrained: true,
     backbone: convnext_tiny.fb_in22k, image_size: 96, frozen_stages: 2, tile_mpp: 2.0, tiles: 16, tiles_per_step: 2,
     memory_items: 64, rotation_interval: 8}
  paper:
    {epochs: 50, steps_per_epoch: 100, batch_size: 8, learning_rate: 0.0001, pretrained: true,
     backbone: swin_tiny_patch4_window7_224.ms_in1k, image_size: 224, tile_mpp: 0.5, tiles: 32, tiles_per_step: 4,
     memory_items: 512, rotation_interval: 1, gpu_gib: 14}

defaults:
  {complete_only: false, modality_dropout: 0, mh_complete: false, rg_direction: false, rg_magnitude: false,
   pool_logits: true, frozen_stages: 0}

experiment:
  _target_: monai_ssl_plugin.bundle.TrainingRun
  job: grading
options: $@experiment.options
plan: $@experiment.plan

network_def:
  _target_: monai_ssl_plugin.networks.grader
  _requires_: "@experiment"
  backbone: $@options.backbone
  classes: $len(@plan.classes)
  image_size: $@plan.image_size
  pretrained: $@options.pretrained
  dropout: $@options.dropout
  late_fusion: $@options.paths == 'separate'
  memory_items: $@options.memory_items if @options.mh_complete else 0
  frozen_stages: $@options.frozen_stages if @options.pretrained or @options.start_from else 0
  pool_logits: $@options.pool_logits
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
class_weights:
  _target_: monai_ssl_plugin.data.class_weights
  truth: $@plan.truth(@experiment.cases.labeled())
  multi_label: false
  power: $@options.class_weight_power
loss:
  _target_: monai_ssl_plugin.methods.GradingMethod
  network: "@network"
  class_weights: $@class_weights.to(@options.device)
  paths: $@options.paths
  direction: $@options.rg_direction
  magnitude: $@options.rg_magnitude
  cmb_weight: $@options.cmb_weight
  fmc_weight: $@options.fmc_weight
  rotation_lr: $@options.learning_rate / 20
  rotation_interval: $@options.rotation_interval

train:
  images: $@experiment.task.dataset(@experiment.cases.labeled())
  dataset:
    _target_: monai_ssl_plugin.data.TargetDataset
    images: "@train#images"
    truth: $@plan.truth(@train#images.cases)
  sampler:
    _target_: monai_ssl_plugin.data.cohort_sampler
    cases: $@train#images.cases
    batch_size: $@options.batch_size
    steps: $@options.steps_per_epoch
    seed: $@options.seed
  dataloader:
    _target_: torch.utils.data.DataLoader
    dataset: "@train#dataset"
    batch_sampler: "@train#sampler"
    collate_fn: $@train#images.collate
    num_workers: $@options.num_workers
    pin_memory: $@options.device.type == 'cuda'
  augment:
    _target_: monai.transforms.Compose
    transforms:
      - {_target_: monai_ssl_plugin.transforms.RandBatchAffine, flips: $@plan.flips}
      - {_target_: monai_ssl_plugin.transforms.RandBatchIntensity, contrast: 0.25, brightness: 0.1, noise: 0.02}
  step:
    _target_: monai_ssl_plugin.methods.GradingStep
    augment: "@train#augment"
    tiles: $@options.tiles_per_step
    modality_dropout: $@options.modality_dropout
  inferer:
    _target_: monai_ssl_plugin.inferers.AutocastInferer
    amp: $@options.amp
  best: $@experiment.best_model(@validate#evaluator)
  history:
    _target_: monai_ssl_plugin.handlers.History
    sources: ["@loss"]
  handlers:
    - {_target_: monai_ssl_plugin.handlers.DivergenceGuard, network: "@network"}
    - {_target_: monai_ssl_plugin.handlers.CosineSchedule, optimizer: "@optimizer"}
    - "@loss"
    - "@teacher"
    - "@train#best"
    - "@train#history"
    - {_target_: monai_ssl_plugin.handlers.EpochSeeder, seed: $@options.seed, parts: ["@train#sampler"]}
    - _target_: monai_ssl_plugin.handlers.Checkpointer
      path: $@experiment.checkpoint
      parts:
        {network: "@network", optimizer: "@optimizer", teacher: "@teacher", rotation: "@loss", best: "@train#best",
         history: "@train#history"}
  trainer:
    _target_: monai.engines.SupervisedTrainer
    device: $@options.device
    max_epochs: $@options.epochs
    train_data_loader: "@train#dataloader"
    network: $monai_ssl_plugin.distributed.parallel(@loss.paths, find_unused_parameters=True)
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
    _target_: monai_ssl_plugin.inferers.ModalityInferer
    amp: $@options.amp
  evaluator:
    _target_: monai_ssl_plugin.inferers.CaseEvaluator
    dataset: "@validate#dataset"
    network: $@teacher.network
    inferer: "@validate#inferer"
    device: $@options.device
    batch_size: $@experiment.task.batch_size

inferer:
  _target_: monai_ssl_plugin.inferers.ModalityInferer
  views: $@options.test_views if @plan.flips else 1
  amp: $@options.amp

run:
  - $@experiment.fit(@train#trainer, @train#best, @train#history, @inferer)
