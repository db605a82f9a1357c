"""Twins: disposable machines, built from a profile, with mocked external services.

`launch` creates one from a profile, and `sandbox` without one. `twins` finds, lists and destroys
them. `machine.Machine` runs commands; `transfer`, `readiness` and `update` are built on it.
"""
