"""Fill the compile cache, so that the tests' workers find it warm."""

from concurrent.futures import ProcessPoolExecutor

from netgraph.devices.vta import stream
from netgraph.engine.compiled import warm_up
from netgraph.engine.models import SHARING_MODELS, sharing_model


def compile_model(name):
    warm_up(sharing_model(name))


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        jobs = [pool.submit(compile_model, name) for name in SHARING_MODELS.entries]
        for job in [*jobs, pool.submit(stream.warm_up)]:
            job.result()
