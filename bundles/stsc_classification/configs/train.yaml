# STSC: semi-supervised classification of 2D and 3D images. docs/README.md explains each key.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
unlabeled_dir: null
output_dir: runs/stsc_classification
cache_dir: null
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
start_from: null

# Null takes the value from `methods`, else from `sizes`, else from `defaults`. Null flips are planned from the data.
pretrained: null
epochs: null
steps_per_epoch: null
batch_size: null
unlabeled_share: null
learning_rate: null
backbone: null
image_size: null
backbone_3d: null
width_3d: null
volume_size: null
class_weight_power: null
flips: null
consistency_weight: null
spatial_weight: null
temporal_weight: null
pseudo_label_weight: null
confidence: null
soft_labels: null
best_teacher: null
weak_teacher_view: null
warmup: null
dropout: null
patch_dropout: null
vit_rate: null
vit_head_rate: null
test_views: null

weight_decay: 0.01
ema_decay: 0.99
vit_frozen: 0.5
ramp: 0.3
temporal_start: 0.5

methods:
  auto:
    {consistency_weight: 0, spatial_weight: 0, temporal_weight: 0, pseudo_label_weight: 1, confidence: 0,
     soft_labels: true, best_teacher: true, weak_teacher_view: true, warmup: 0.4, unlabeled_share: 0.75}
  fixmatch:
    {consistency_weight: 0, spatial_weight: 0, temporal_weight: 0, pseudo_label_weight: 1, weak_teacher_view: true,
     warmup: 0.25}
  # As published, these compare whole images, so no patch is dropped.
  paper: {patch_dropout: 0}
  src: {temporal_weight: 0, patch_dropout: 0}
  mean_teacher: {spatial_weight: 0, temporal_weight: 0, patch_dropout: 0}
  supervised: {unlabeled_share: 0}

sizes:
  tiny:
    {epochs: 4, steps_per_epoch: 15, batch_size: 16, unlabeled_share: 0.5, learning_rate: 0.003, pretrained: false,
     backbone: test_resnet, image_size: 48, dropout: 0.2, test_views: 4,
     backbone_3d: resnet10, width_3d: 0.125, volume_size: 16,
     class_weight_power: 0.5, consistency_weight: 1, spatial_weight: 1, temporal_weight: 1}
  small:
    {epochs: 5, steps_per_epoch: 100, batch_size: 32, unlabeled_share: 0.33, learning_rate: 0.001,
     pretrained: true, backbone: vit_small_patch14_dinov2.lvd142m, image_size: 98, dropout: 0,
     test_views: 2, backbone_3d: resnet10, width_3d: 0.25, volume_size: 32,
     class_weight_power: 0.5, consistency_weight: 10, spatial_weight: 10, temporal_weight: 10}
  paper:
    {epochs: 100, steps_per_epoch: 120, batch_size: 48, unlabeled_share: 0.75, learning_rate: 0.0001,
     pretrained: true, backbone: densenet121.ra_in1k, image_size: 224, dropout: 0.2, test_views: 4,
     backbone_3d: DenseNet121, width_3d: 1, volume_size: 64,
     class_weight_power: 1, consistency_weight: 1, spatial_weight: 1, temporal_weight: 1, gpu_gib: 10}

defaults:
  {pseudo_label_weight: 0, confidence: 0.8, soft_labels: false, best_teacher: false, weak_teacher_view: false,
   warmup: 0, patch_dropout: 0.5, vit_rate: 0.03, vit_head_rate: 0.3}

experiment:
  _target_: monai_ssl_plugin.bundle.TrainingRun
  job: classification
options: $@experiment.options
plan: $@experiment.plan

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
    end: $@options.warmup + (0 if @options.best_teacher else @options.ramp / 3)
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

train:
  images: $@experiment.task.dataset(@experiment.cases.labeled() + @experiment.unlabeled)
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
  dataloader:
    _target_: torch.utils.data.DataLoader
    dataset: "@train#dataset"
    batch_sampler: "@train#sampler"
    num_workers: $@options.num_workers
    pin_memory: $@options.device.type == 'cuda'
  augment:
    _target_: monai.transforms.Compose
    transforms:
      - {_target_: monai_ssl_plugin.transforms.RandBatchAffine, flips: $@plan.flips, degrees: $180 if @plan.flips else 20,
         zoom: 1.4}
      - {_target_: monai_ssl_plugin.transforms.RandBatchIntensity, contrast: 0.25, brightness: 0.1, noise: 0.02, color: 0.1}
  weak_augment: {_target_: monai_ssl_plugin.transforms.RandBatchAffine, degrees: 0, zoom: 1, shift: 0, flips: $@plan.flips}
  step:
    _target_: monai_ssl_plugin.methods.STSCStep
    teacher: $monai_ssl_plugin.handlers.best_so_far(@train#best) if @options.best_teacher else @teacher.network
    student_view: "@train#augment"
    teacher_view: $@train#weak_augment if @options.weak_teacher_view else @train#augment
    ramps: "@ramps"
    amp: $@options.amp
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
  dataset: $@experiment.task.dataset(@experiment.cases.labeled('val'))
  inferer:
    _target_: monai_ssl_plugin.inferers.FlipAverager
    multi_label: $@plan.multi_label
    amp: $@options.amp
  evaluator:
    _target_: monai_ssl_plugin.inferers.CaseEvaluator
    dataset: "@validate#dataset"
    network: $@teacher.network
    inferer: "@validate#inferer"
    device: $@options.device
    batch_size: $@experiment.task.batch_size

inferer:
  _target_: monai_ssl_plugin.inferers.FlipAverager
  multi_label: $@plan.multi_label
  views: $@options.test_views if @plan.flips else 1
  amp: $@options.amp

run:
  - $@experiment.fit(@train#trainer, @train#best, @train#history, @inferer, [@train#relations])
