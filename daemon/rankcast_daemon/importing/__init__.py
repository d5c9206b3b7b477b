"""Other tools' training logs as run folders. `sources` finds the runs in a tree.

A text log is read whole: `decoding`, then `from_json` or `from_csv`, then `parse`, then `merging`. It gives the same
points however it was saved. Where it could mean two things, `ValueError` names the place, the value and the option
that decides.

TensorBoard's and W&B's logs are streamed: `containers` gives records, `from_tensorboard` and `from_wandb` make points
of them, and `destination` writes those that the run does not have yet.

Whatever is left out is mentioned in a note.
"""
