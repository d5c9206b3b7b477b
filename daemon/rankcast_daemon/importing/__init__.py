"""Other tools' training logs as points: `decoding`, then `from_json` or `from_csv`, then `points`, then `merging`.

A file gives the same points however it was saved. Where it could mean two things, `ValueError` names the place, the
value and the option that decides. Whatever is left out is mentioned in a note.
"""
