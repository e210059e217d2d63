# FocalMix: semi-supervised 3D lesion detection.
# Any key of the manual's docs/keys.md may be added here, or given as `--key value`. Null takes the default.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: runs/focalmix_lesion_detection
method: null
size: null
device: null

experiment:
  _target_: monai_ssl_plugin.bundle.TrainingRun
  job: detection
options: $@experiment.options
plan: $@experiment.plan
task: $@experiment.task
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
  alpha0: $@options.alpha0
  alpha1: $@options.alpha1
  gamma: $@options.gamma
  box_weight: $@options.box_weight

train:
  scans: $@task.dataset(@experiment.cases.labeled() + @experiment.unlabeled)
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
    _target_: monai_ssl_plugin.data.epoch_loader
    dataset: "@train#dataset"
    collate_fn: $monai_ssl_plugin.data.collate_patches
    num_workers: $@options.num_workers
    device: $@options.device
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
    labeled_mixup: $@options.labeled_mixup
    eta: $@options.eta
    paste: $@options.paste if @plan.round_lesions and not @plan.symmetries else 0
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
      inferer: $monai_ssl_plugin.inferers.with_views(@inferer, @options.scout_views)
      num_workers: $@options.num_workers
      device: $@options.device
    hard_negatives: $@options.hard_negatives
    unlabeled: $@options.unlabeled_patches
    rounds: $@options.scout_rounds
    megavoxels: $@options.scout_megavoxels
    lesion_factor: $@options.lesion_factor
    doubt_factor: $@options.doubt_factor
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
  inferer: $monai_ssl_plugin.inferers.with_views(@inferer, 1)
  evaluator: $@experiment.evaluator(@teacher.network, @validate#inferer)

# Training writes this one into the run's evaluation and inference configs.
inferer:
  _target_: monai_ssl_plugin.inferers.TiledDetector
  anchors: "@anchors"
  views: $@options.test_views
  keep_above: $@options.keep_above
  vote: true
  min_size: $@plan.patch_size + @plan.strides[-1]
  amp: $@options.amp

run:
  - $@experiment.fit(@train#trainer, @train#best, @train#history, @inferer)
