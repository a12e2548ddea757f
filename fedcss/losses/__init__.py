"""Losses that several methods share: cross-entropy, SAN-CE, distillation and pseudo-labels."""
