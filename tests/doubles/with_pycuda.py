"""Run where real PyCUDA can be imported: build, infer from two threads, and exit with a classifier still open."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pycuda.driver

from kdedge import Classifier
from kdedge.export import build_engine
from tests.doubles.trt import make_tensorrt

bundle, release = sys.argv[1:]
sys.modules["tensorrt"] = make_tensorrt(release, pycuda.driver)
build_engine(bundle, "fp32")
closed_elsewhere, classifier = Classifier(bundle), Classifier(bundle)


def answers(level):
    frame = np.asfortranarray(np.full((1, 16, 16), level, np.uint8))
    return {round(float(classifier.infer(frame).logits[1]), 2) for _ in range(1000)}


with ThreadPoolExecutor(2) as pool:
    pool.submit(closed_elsewhere.close).result()
    print(classifier.backend, *pool.map(answers, [40, 200]))
