"""Copying messages out of librdkafka. Its functions come as addresses, so that the kernel can be kept on disk."""

from panewise.kernels.arrays import Bytes, Ints
from panewise.kernels.jit import kernel
from panewise.kernels.memory import call, copy, word_at

# Where the members of `rd_kafka_message_t` lie on a 64-bit machine. It is part of the library's stable interface.
ERROR, TOPIC, PARTITION, VALUE, VALUE_SIZE, KEY, KEY_SIZE, OFFSET = range(0, 64, 8)
FUNCTIONS = ("queue_poll", "event_message_next", "event_destroy", "message_timestamp")
_POLL, _MESSAGE, _DESTROY, _TIME = range(4)


@kernel
def copy_run(
    queue: int, functions: Ints, held: Ints, table: Ints, values: Bytes, keys: Bytes, keyed: bool, more: int
) -> int:
    """Copy and free messages while they are of one partition, have arrived, and fit: one, and up to so many `more`.

    `held` is the event in hand and its message, and afterwards the one that ended the run; either may be 0. `functions`
    are those of `FUNCTIONS`. Each message gets a column of `table`: its offset, its time, and the sizes of its value
    and its key, or -1 for none.
    """
    event, message = held[0], held[1]
    topic, partition = word_at(message + TOPIC), word_at(message + PARTITION) << 32
    count = value_end = key_end = 0
    while message:
        value_size, key_size = word_at(message + VALUE_SIZE), word_at(message + KEY_SIZE) if keyed else 0
        if (
            word_at(message + ERROR) << 32
            or word_at(message + TOPIC) != topic
            or word_at(message + PARTITION) << 32 != partition
            or value_end + value_size > len(values)
            or key_end + key_size > len(keys)
        ):
            break
        value, key = word_at(message + VALUE), word_at(message + KEY)
        copy(values.ctypes.data + value_end, value, value_size)
        copy(keys.ctypes.data + key_end, key, key_size)
        table[0, count], table[1, count] = word_at(message + OFFSET), call(functions[_TIME], (message, 0))
        table[2, count], table[3, count] = value_size if value else -1, key_size if key and keyed else -1
        count, value_end, key_end = count + 1, value_end + value_size, key_end + key_size
        call(functions[_DESTROY], (event,))
        event = call(functions[_POLL], (queue, 0)) if count <= more else 0
        message = call(functions[_MESSAGE], (event,)) if event else 0
    held[0], held[1] = event, message
    return count
