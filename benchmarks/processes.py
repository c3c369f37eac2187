"""A measurement in a process of its own, so that no earlier one leaves it threads or memory."""

import concurrent.futures
import multiprocessing


def in_a_new_process(function, *arguments) -> dict:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
