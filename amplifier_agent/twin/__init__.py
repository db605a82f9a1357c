"""Twins: disposable machines, built from a profile, in which software meets a faked world.

`launch` makes one; `twins` finds, lists and destroys them; a `machine.Machine` runs commands.
"""
