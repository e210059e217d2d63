# Scores a trained run (bundle_root) on the val and test cases of dataset_dir.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: evaluation
cache_dir: null
device: auto
amp: auto
num_workers: auto
test_views: 4
slide_mpp: null

task: $monai_ssl_plugin.bundle.trained_task('grading')
network_def: $monai_ssl_plugin.bundle.trained('network_def', @task.options.bundle_root)
network: $monai_ssl_plugin.bundle.load_weights(@network_def, @task.options)
inferer:
  _target_: monai_ssl_plugin.inferers.ModalityInferer
  views: $@task.options.test_views if @task.plan.flips else 1
  amp: $@task.options.amp

run:
  - $monai_ssl_plugin.bundle.evaluate(@task, @network, @inferer)
