"""Run folders and caches: safetensors, JSON, CSV and YAML, always written atomically."""
