"""Twins: disposable machines, built from a profile, in which software meets a faked world.

`launch` makes one from a profile, and `sandbox` without. `twins` finds, lists and destroys them.
A `machine.Machine` runs commands, on which `transfer`, `readiness` and `update` are built.
"""
