# Semi-supervised segmentation of volumes and pictures.
# Any key of the manual's docs/keys.md may be added here, or given as `--key value`. Null takes the default.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: runs/pseudolabel_segmentation
method: null
size: null
device: null

experiment:
  _target_: monai_ssl_plugin.bundle.TrainingRun
  job: segmentation
options: $@experiment.options
plan: $@experiment.plan
task: $@experiment.task

network_def:
  _target_: monai.networks.nets.DynUNet
  _requires_: "@experiment"
  spatial_dims: $len(@plan.patch)
  in_channels: $len(@plan.windows)
  out_channels: $len(@plan.values) + 1
  kernel_size: $@plan.kernels
  strides: $@plan.strides
  upsample_kernel_size: $@plan.strides[1:]
  filters: $@plan.widths
  norm_name: batch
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
ramp:
  _target_: monai_ssl_plugin.handlers.WeightRamp
  weight: $@options.consistency
loss:
  _target_: monai_ssl_plugin.methods.segmentation.SegmentationLoss
  ramp: "@ramp"

train:
  scans: $@task.dataset(@experiment.cases.labeled() + @experiment.unlabeled)
  dataset:
    _target_: monai_ssl_plugin.data.mask_patches.MaskPatches
    scans: "@train#scans"
    masks: $@task.masks(@experiment.cases.labeled())
    shapes: $list(map(@plan.shape, @train#scans.cases))
    patch: $@plan.patch
    block: $@plan.block
    steps_per_epoch: $@options.steps_per_epoch
    batch_size: $@plan.patches(@options.batch_size)
    unlabeled_per_batch: $@plan.patches(@options.unlabeled_per_batch)
    needs_masks: $@options.rounds > 0
    seed: $@options.seed
  dataloader:
    _target_: monai_ssl_plugin.data.epoch_loader
    dataset: "@train#dataset"
    collate_fn: $monai_ssl_plugin.data.mask_patches.collate_masked
    num_workers: $@options.num_workers
    device: $@options.device
  warp:
    _target_: monai_ssl_plugin.transforms.warp.RandBatchWarp
    shape: $@plan.patch
    classes: $len(@plan.values) + 1
    spacing: $@plan.spacing
    symmetries: $@plan.symmetries
    degrees: $@plan.degrees
    zoom: $@options.zoom
    bend: $@options.bend
  augment:
    _target_: monai_ssl_plugin.transforms.shading.RandBatchShading
    strength: $@options.shading
  step:
    _target_: monai_ssl_plugin.methods.segmentation.SegmentationStep
    warp: "@train#warp"
    augment: "@train#augment"
    teacher: $@teacher.network if @options.consistency and @experiment.unlabeled else None
    amp: $@options.amp
  inferer:
    _target_: monai_ssl_plugin.inferers.AutocastInferer
    amp: $@options.amp
  masker:
    _target_: monai_ssl_plugin.handlers.pseudo_masks.PseudoMasker
    patches: "@train#dataset"
    evaluator:
      _target_: monai_ssl_plugin.inferers.CaseEvaluator
      dataset: "@train#scans"
      network: $@teacher.network
      inferer: $monai_ssl_plugin.inferers.with_views(@inferer, @options.round_views)
      num_workers: $@options.num_workers
      device: $@options.device
    classes: $len(@plan.values)
    connected: $@plan.connected
    warmup: $@options.warmup
    rounds: $@options.rounds
    shares: [$@options.first_share, $@options.last_share]
    megavoxels: $@options.round_megavoxels
  best: $@experiment.best_model(@validate#evaluator)
  history:
    _target_: monai_ssl_plugin.handlers.History
    sources: ["@loss"]
  handlers:
    - {_target_: monai_ssl_plugin.handlers.DivergenceGuard, network: "@network"}
    - {_target_: monai_ssl_plugin.handlers.CosineSchedule, optimizer: "@optimizer"}
    - "@ramp"
    - "@teacher"
    - "@train#best"
    - "@train#history"
    - "@train#masker"
    - {_target_: monai_ssl_plugin.handlers.EpochSeeder, seed: $@options.seed, parts: ["@train#dataset", "@train#augment"]}
    - _target_: monai_ssl_plugin.handlers.Checkpointer
      path: $@experiment.checkpoint
      parts:
        {network: "@network", optimizer: "@optimizer", teacher: "@teacher", masker: "@train#masker", best: "@train#best",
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
  inferer: $monai_ssl_plugin.inferers.with_views(@inferer, 1)
  evaluator: $@experiment.evaluator(@teacher.network, @validate#inferer)

# Training writes this one into the run's evaluation and inference configs.
inferer:
  _target_: monai_ssl_plugin.inferers.tiled_segmenter.TiledSegmenter
  patch: $@plan.patch
  stride: $@plan.stride
  symmetries: $@plan.symmetries
  views: $@options.test_views
  amp: $@options.amp

run:
  - $@experiment.fit(@train#trainer, @train#best, @train#history, @inferer)
