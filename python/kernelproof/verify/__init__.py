"""Gives each case its row. `pipeline.verify(plan)` is the way in, for every command.

Five nouns say what runs where:

- A *target* is one staged folder in `prebuilt/`.
- A *subject* is what is under test: a target, or someone else's file, library, program or code
  object. It has loaded nothing, so it can be sent to another process or host.
- An *impl* is a subject once it is opened: its functions, and the device that they run on.
- A *device* holds a call's arrays and runs the call: the host, or a GPU, real or simulated.
- A *worker* runs one case at a time on one device, in a process that it replaces when that is lost.

A worker's process starts inside this package and must trace what it imports, so nothing is
imported here.
"""
