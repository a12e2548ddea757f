"""From YAML to a frozen, validated timeline."""
