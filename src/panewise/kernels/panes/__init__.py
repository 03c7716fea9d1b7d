"""Tumbling, sliding and cumulating windows, as merges on a tape. The cost is O(rows + results), whatever the overlap.

A cell is one key's accumulator in one pane, and only non-empty cells exist. A pane waits in a heap until its first
window fires, and is then entered. Firing is Two-Stacks Lite across all keys at once:

- The older entered panes are the front. Each of their cells has a suffix: itself merged with its key's newer front
  cells. A key's `front` is its oldest suffix, so a pane expires by moving pointers.
- The newer ones are the back, merged into one slot for each key as they enter.
- A result is front merged with back. When the front runs out, a sweep turns the whole window into front.

A straggler for a front pane cannot be put into the suffixes cheaply. It becomes a patch, merged into each result
until a sweep takes it in; and a sweep is done early once patches have cost as much as one.
"""
