"""The commands of ``monai-ssl``. Each is imported only when it is called."""
