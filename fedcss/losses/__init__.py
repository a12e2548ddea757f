"""Losses that several methods share: SAN-CE, Dice, focal, distillation and pseudo-labels."""
