"""Any image-text-to-text model of transformers, on any device of torch."""
