import multiprocessing

import numpy as np

import kvferry

KEYS = np.random.default_rng(0).random((2, 32, 16, 4, 64), np.float32)  # layer page slot head dim


def decode(ticket: str) -> None:
    keys = np.zeros((2, 8, 4, 64, 64), np.float32).swapaxes(2, 3)  # Head-major, pages of 64.
    with kvferry.Agent() as agent:
        pool = agent.register(model="demo@1", parts={"key": list(keys)})
        report = pool.pull([ticket], pages=[5]).wait()
    assert (keys[:, 5, :48] == KEYS[:, [7, 2, 9]].reshape(2, 48, 4, 64)).all()
    print(f"{report.bytes} bytes by {report.mode} over {report.transport}")


if __name__ == "__main__":
    with kvferry.Agent() as agent:
        pool = agent.register(model="demo@1", parts={"key": list(KEYS)})
        offer = pool.offer(pages=[7, 2, 9], tokens=48)
        worker = multiprocessing.get_context("spawn").Process(target=decode, args=[offer.ticket])
        worker.start()
        print("the offer was", offer.wait())
        worker.join()
