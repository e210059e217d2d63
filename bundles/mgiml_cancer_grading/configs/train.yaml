# MGIML: cancer grading with radiology or pathology missing.
# Any key of the manual's docs/keys.md may be added here, or given as `--key value`. Null takes the default.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: runs/mgiml_cancer_grading
method: null
size: null
device: null

experiment:
  _target_: monai_ssl_plugin.bundle.TrainingRun
  job: grading
options: $@experiment.options
plan: $@experiment.plan
task: $@experiment.task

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
  guard_memory: $@options.guard_memory
  frozen_stages: $@options.frozen_stages if @options.fine_tunes else 0
  pool_logits: $@options.pool_logits
  fusion: $@options.fusion
  frozen_share: $@options.frozen_share if @options.fine_tunes else 0
  shared_share: $@options.shared_share
  patch_dropout: $@options.patch_dropout
  feature_channels: $@plan.feature_channels
network: $@experiment.prepare_network(@network_def)
teacher:
  _target_: monai_ssl_plugin.handlers.EMATeacher
  student: "@network"
  decay: $@options.ema_decay
optimizer:
  _target_: torch.optim.AdamW
  params:
    _target_: monai_ssl_plugin.networks.embedders.embedder_groups
    network: "@network"
    learning_rate: $@options.learning_rate
    backbone_rate: $@options.backbone_rate if @options.fine_tunes else 1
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
  rotation_interval: $@options.rotation_interval
  rotation_degrees: $@options.rotation_degrees
  teaching_weight: $@options.teaching_weight

train:
  images: $@task.dataset(@experiment.cases.labeled() + @experiment.unlabeled)
  dataset:
    _target_: monai_ssl_plugin.data.TargetDataset
    images: "@train#images"
    truth: $@plan.truth(@train#images.cases)
  sampler:
    _target_: monai_ssl_plugin.data.ModalitySampler
    cases: $@train#images.cases
    batch_size: $@options.batch_size
    steps: $@options.steps_per_epoch
    seed: $@options.seed
    unlabeled_per_batch: $@options.unlabeled_per_batch
    unlabeled_from: $int(@options.warmup * @options.epochs * @options.steps_per_epoch)
  dataloader:
    _target_: monai_ssl_plugin.data.epoch_loader
    dataset: "@train#dataset"
    batch_sampler: "@train#sampler"
    collate_fn: $@train#images.collate
    num_workers: $@options.num_workers
    device: $@options.device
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
    images: "@train#images"
    pathology_features: $bool(@plan.feature_channels)
    teacher:
      _target_: monai_ssl_plugin.methods.grading_teacher.GradingTeacher
      network: $@teacher.network
      truth: $@plan.truth(@experiment.cases.labeled())
      class_weights: $@loss.class_weights
      temperature: $@options.guess_temperature
      amp: $@options.amp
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
  inferer: $monai_ssl_plugin.inferers.with_views(@inferer, 1)
  evaluator: $@experiment.evaluator(@teacher.network, @validate#inferer)

# Training writes this one into the run's evaluation and inference configs.
inferer:
  _target_: monai_ssl_plugin.inferers.ModalityInferer
  each_modality: $@task.is_scored
  pathology_features: $bool(@plan.feature_channels)
  views: $@options.test_views if @plan.flips else 1
  amp: $@options.amp

run:
  - $@experiment.fit(@train#trainer, @train#best, @train#history, @inferer)
