"""Windows with a built-in trigger or evictor, as merges on a tape.

A trigger gives each key's window a life of its own, so each has a cell: its count, its timers and its contents.
`aligned` and `sessions` find the windows of a row, and `firing` does what the trigger says, whatever their kind.
"""
