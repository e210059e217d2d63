# Scores a trained run (bundle_root) on the val and test cases of dataset_dir.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: evaluation
cache_dir: null
frame: LPS
lesion_classes: null
unannotated: null
device: auto
amp: auto
num_workers: auto
test_views: 4

task: $monai_ssl_plugin.bundle.trained_task('detection')
network_def: $monai_ssl_plugin.bundle.trained('network_def', @task.options.bundle_root)
network: $monai_ssl_plugin.bundle.load_weights(@network_def, @task.options)
inferer:
  _target_: monai_ssl_plugin.inferers.TiledDetector
  anchors: $@task.plan.anchor_grid()
  views: $@task.options.test_views
  amp: $@task.options.amp

run:
  - $monai_ssl_plugin.bundle.evaluate(@task, @network, @inferer)
