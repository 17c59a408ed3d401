"""Three ways from a CSV file to its best rule, as (property, op, value) conditions. No rule is an empty list.

Each imports its libraries when called, so that a process which runs one is not charged for the others.
"""

import json
import sys
from math import log2


def rankmedic(path):
    from rankmedic.analysis.explain.analysis import analyse
    from rankmedic.analysis.explain.options import Options
    from rankmedic.analysis.explain.sources import read_source

    options = Options(failed=("status=failed",))
    findings = analyse(read_source([str(path)], options), options).findings
    return [(term.property, str(term.op), term.value) for term in findings[0].conditions] if findings else []


def decision_tree(path):
    """The leaf with the most excess failures in a tree of depth 2. A split must pay for its choice, or it is pruned."""
    import numpy as np
    import pandas as pd
    from scipy import sparse
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.tree import DecisionTreeClassifier

    frame = pd.read_csv(path)
    failed = (frame.pop("status") == "failed").to_numpy()
    numbers, labels = frame.select_dtypes("number"), frame.select_dtypes(exclude="number")
    encoder = OneHotEncoder(dtype=np.float32)
    matrix = sparse.hstack([sparse.csc_matrix(numbers.to_numpy(np.float32)), encoder.fit_transform(labels)], "csc")
    features = [(name, None) for name in numbers]
    features += [(name, value) for name, values in zip(labels, encoder.categories_, strict=True) for value in values]
    price = log2(len(features) * len(frame)) / len(frame)
    model = DecisionTreeClassifier(
        criterion="entropy", max_depth=2, min_samples_leaf=3, ccp_alpha=price, random_state=0
    )
    tree = model.fit(matrix, failed).tree_

    def leaves(node, conditions):
        if tree.children_left[node] < 0:
            yield tree.n_node_samples[node] ** 0.5 * (tree.value[node][0][1] - failed.mean()), conditions
            return
        name, value = features[tree.feature[node]]
        ops, value = (("<=", ">"), float(tree.threshold[node])) if value is None else (("!=", "=="), value)
        for child, op in zip((tree.children_left[node], tree.children_right[node]), ops, strict=True):
            yield from leaves(child, [*conditions, (name, op, value)])

    return max(leaves(0, []), key=lambda leaf: leaf[0])[1]


def pysubgroup(path):
    """The best subgroup of a beam search of depth 2, with 32 bins for each number, by the binomial test."""
    import pandas as pd
    import pysubgroup as ps

    frame = pd.read_csv(path)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype(object).astype("category")
    selectors = ps.create_selectors(frame, nbins=32, intervals_only=False, ignore=["status"])
    target = ps.BinaryTarget("status", "failed")
    task = ps.SubgroupDiscoveryTask(frame, target, selectors, result_set_size=1, depth=2, qf=ps.StandardQF(0.5))
    conditions = []
    for selector in ps.BeamSearch(beam_width=10).execute(task).to_descriptions()[0][1].selectors:
        name = selector.attribute_name
        if isinstance(selector, ps.EqualitySelector):
            conditions.append((name, "==", selector.attribute_value))
        else:
            bounds = ((">=", float(selector.lower_bound)), ("<", float(selector.upper_bound)))
            conditions += [(name, op, bound) for op, bound in bounds if abs(bound) != float("inf")]
    return conditions


MINERS = {"rankmedic": rankmedic, "decision tree": decision_tree, "pysubgroup": pysubgroup}

if __name__ == "__main__":
    from pathlib import Path

    rule = MINERS[sys.argv[1]](sys.argv[2])
    # Not getrusage, whose peak includes that of the parent process.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps({"rule": rule, "megabytes": int(peak.split()[1]) / 1024}, default=lambda value: value.item()))
