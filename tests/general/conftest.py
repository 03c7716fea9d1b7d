from functools import partial

import pytest
from support.transcripts import Transcript


@pytest.fixture(params=[False, True], ids=["straight", "restored"])
def start(request):
    return partial(Transcript, restoring=request.param)
