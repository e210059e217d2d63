# STSC: semi-supervised classification of 2D and 3D images.
# Any key of the manual's docs/keys.md may be added here, or given as `--key value`. Null takes the default.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: runs/stsc_classification
method: null
size: null
device: null

experiment:
  _target_: monai_ssl_plugin.bundle.TrainingRun
  job: classification
options: $@experiment.options
plan: $@experiment.plan
task: $@experiment.task

network_def:
  _target_: monai_ssl_plugin.networks.image_classifier
  _requires_: "@experiment"
  backbone: $@options.backbone if len(@plan.shape) == 2 else @options.backbone_3d
  shape: $@plan.shape
  in_channels: $@plan.in_channels
  classes: $len(@plan.classes)
  pretrained: $@options.pretrained
  dropout: $@options.dropout
  width: $@options.width_3d
network:
  _target_: monai_ssl_plugin.networks.drop_patches
  network: $@experiment.prepare_network(@network_def)
  share: $@options.patch_dropout
teacher:
  _target_: monai_ssl_plugin.handlers.EMATeacher
  student: "@network"
  decay: $@options.ema_decay
optimizer:
  _target_: torch.optim.AdamW
  params:
    _target_: monai_ssl_plugin.networks.parameter_groups
    network: "@network"
    learning_rate: $@options.learning_rate
    pretrained: $bool(@options.pretrained or @options.start_from)
    vit_rate: $@options.vit_rate
    vit_frozen: $@options.vit_frozen
    vit_head_rate: $@options.vit_head_rate
  weight_decay: $@options.weight_decay
  fused: true
ramps:
  consistency:
    _target_: monai_ssl_plugin.handlers.WeightRamp
    weight: $@options.consistency_weight
    start: $@options.warmup
    end: $@options.warmup + @options.ramp
  spatial:
    _target_: monai_ssl_plugin.handlers.WeightRamp
    weight: $@options.spatial_weight
    start: $@options.warmup
    end: $@options.warmup + @options.ramp
  pseudo_label:
    _target_: monai_ssl_plugin.handlers.WeightRamp
    weight: $@options.pseudo_label_weight
    start: $@options.warmup
    end: $@options.warmup + (0 if @options.distill or @options.best_teacher else @options.ramp / 3)
  temporal:
    _target_: monai_ssl_plugin.handlers.WeightRamp
    weight: $@options.temporal_weight
    start: $@options.temporal_start
    end: $@options.temporal_start + @options.ramp
class_weights:
  _target_: monai_ssl_plugin.data.class_weights
  truth: $@plan.truth(@experiment.cases.labeled())
  multi_label: $@plan.multi_label
  power: $@options.class_weight_power
loss:
  _target_: monai_ssl_plugin.methods.STSCLoss
  ramps: "@ramps"
  class_weights: $@class_weights.to(@options.device)
  multi_label: $@plan.multi_label
  confidence: $@options.confidence
  soft_labels: $@options.soft_labels
  drawn: $@options.draw_by_class
  pooled_relations: $@options.pooled_relations
  temporal_per_row: $@options.temporal_per_row

train:
  images: $@task.dataset(@experiment.cases.labeled() + @experiment.unlabeled)
  dataset:
    _target_: monai_ssl_plugin.data.TargetDataset
    images: "@train#images"
    truth: $@plan.truth(@train#images.cases)
  sampler:
    _target_: monai_ssl_plugin.data.cohort_sampler
    cases: $@train#images.cases
    batch_size: $@options.batch_size
    unlabeled_per_batch: $@options.unlabeled_per_batch
    steps: $@options.steps_per_epoch
    carry: $@options.temporal_weight > 0
    carry_from: $int(@options.temporal_start * @options.epochs * @options.steps_per_epoch)
    unlabeled_from: $int(@options.warmup * @options.epochs * @options.steps_per_epoch)
    seed: $@options.seed
    chances: $@train#case_weights if @options.draw_by_class else None
  case_weights:
    _target_: monai_ssl_plugin.data.targets.case_weights
    labels: $torch.tensor(@plan.truth(@train#images.cases)).float()
    weights: "@class_weights"
    multi_label: $@plan.multi_label
  dataloader:
    _target_: monai_ssl_plugin.data.epoch_loader
    dataset: "@train#dataset"
    batch_sampler: "@train#sampler"
    num_workers: $@options.num_workers
    device: $@options.device
  augment:
    _target_: monai.transforms.Compose
    transforms:
      - {_target_: monai_ssl_plugin.transforms.RandBatchAffine, flips: $@plan.flips, degrees: $180 if @plan.flips else 20,
         zoom: 1.4}
      - {_target_: monai_ssl_plugin.transforms.RandBatchIntensity, contrast: 0.25, brightness: 0.1, noise: 0.02, color: 0.1}
  weak_augment: {_target_: monai_ssl_plugin.transforms.RandBatchAffine, degrees: 0, zoom: 1, shift: 0, flips: $@plan.flips}
  teachers:
    _target_: monai_ssl_plugin.jobs.classification.teachers.PoolTeachers
    run: "@experiment"
    network: "@network"
    optimizer: "@optimizer"
    dataset: "@train#dataset"
    sampler: "@train#sampler"
    view: "@train#augment"
    class_weights: "@class_weights"
    inferer: "@inferer"
    best: "@train#best"
    score:
      {_target_: monai_ssl_plugin.run.evaluation.score_teachers, _mode_: callable, task: "@task", cohort: $@experiment.cases}
  step:
    _target_: monai_ssl_plugin.methods.STSCStep
    teacher: $monai_ssl_plugin.handlers.best_so_far(@train#best) if @options.best_teacher else @teacher.network
    student_view: "@train#augment"
    teacher_view: $@train#weak_augment if @options.weak_teacher_view else @train#augment
    ramps: "@ramps"
    amp: $@options.amp
    pool_labels: $@train#teachers if @train#teachers.is_active else None
  inferer:
    _target_: monai_ssl_plugin.inferers.FeatureInferer
    amp: $@options.amp
  best: $@experiment.best_model(@validate#evaluator)
  history:
    _target_: monai_ssl_plugin.handlers.History
    sources: ["@loss"]
  relations: {_target_: monai_ssl_plugin.handlers.RelationSnapshots, teacher: "@teacher", images: "@train#images"}
  handlers:
    - {_target_: monai_ssl_plugin.handlers.DivergenceGuard, network: "@network"}
    - {_target_: monai_ssl_plugin.handlers.CosineSchedule, optimizer: "@optimizer"}
    - "@ramps#consistency"
    - "@ramps#spatial"
    - "@ramps#temporal"
    - "@ramps#pseudo_label"
    - "@teacher"
    - "@train#relations"
    - "@train#best"
    - "@train#teachers"
    - "@train#history"
    - {_target_: monai_ssl_plugin.handlers.EpochSeeder, seed: $@options.seed, parts: ["@train#sampler"]}
    - _target_: monai_ssl_plugin.handlers.Checkpointer
      path: $@experiment.checkpoint
      parts:
        {network: "@network", optimizer: "@optimizer", teacher: "@teacher", relations: "@train#relations",
         best: "@train#best", history: "@train#history"}
      local_parts: {loss: "@loss"}
  trainer:
    _target_: monai.engines.SupervisedTrainer
    device: $@options.device
    max_epochs: $@options.epochs
    train_data_loader: "@train#dataloader"
    # DDP must not see the weights that the optimizer freezes.
    network: {_target_: monai_ssl_plugin.distributed.parallel, _requires_: "@optimizer", network: "@network"}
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
  _target_: monai_ssl_plugin.inferers.FlipAverager
  multi_label: $@plan.multi_label
  views: $@options.test_views if @plan.flips else 1
  amp: $@options.amp

run:
  - $@experiment.fit(@train#trainer, @train#best, @train#history, @inferer, [@train#relations])
