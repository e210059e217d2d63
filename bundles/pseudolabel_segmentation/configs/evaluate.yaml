# Scores a trained run (bundle_root) on the val and test cases of dataset_dir.
imports:
  - $import monai_ssl_plugin

bundle_root: $monai_ssl_plugin.bundle.config_root()
dataset_dir: null
output_dir: evaluation
device: null

task: $monai_ssl_plugin.bundle.trained_task('segmentation')
network_def: $monai_ssl_plugin.bundle.trained('network_def', @task.options.bundle_root)
network: $monai_ssl_plugin.bundle.load_weights(@network_def, @task.options)
inferer: $monai_ssl_plugin.bundle.trained('inferer', @task.options.bundle_root, task=@task)

run:
  - $monai_ssl_plugin.bundle.evaluate(@task, @network, @inferer)
