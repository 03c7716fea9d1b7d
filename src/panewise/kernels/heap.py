"""A binary min-heap in an array of rows (priority, item). The caller keeps its size."""

from panewise.kernels.arrays import Ints
from panewise.kernels.jit import step


@step
def push(heap: Ints, size: int, priority: int, item: int) -> None:
    while size and heap[(size - 1) >> 1, 0] > priority:
        parent = (size - 1) >> 1
        heap[size, 0], heap[size, 1] = heap[parent, 0], heap[parent, 1]
        size = parent
    heap[size, 0], heap[size, 1] = priority, item


@step
def pop(heap: Ints, size: int) -> None:
    """Remove row 0."""
    size -= 1
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[child + 1, 0] < heap[child, 0]
        if heap[child, 0] >= heap[size, 0]:
            break
        heap[place, 0], heap[place, 1] = heap[child, 0], heap[child, 1]
        place = child
    heap[place, 0], heap[place, 1] = heap[size, 0], heap[size, 1]
