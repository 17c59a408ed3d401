"""Shell scripts that exit with status 0: after a program's death, and after errors that real tools survive."""

import os
import subprocess
import sys

from rankmedic.text.clean import clean
from tests.support.each import flaky_server

DEATHS = [
    "python -c 'raise KeyError(1)'",
    "python -m json.tool /dev/null/x 2>/dev/null; python -c 'import no_such_module'",
    "python -c 'import os; os.kill(os.getpid(), 9)'",
    "python -c 'import ctypes; ctypes.string_at(0)'",
    "python -c 'import os; os.abort()'",
    "no-such-tool --version",
    "sh -c 'no-such-tool; true'",
    "./not-here.sh",
    "echo words | gzip | head -c 15 | zcat | wc -l",
    "cat missing.txt | sort",
]
_LOG = "import logging, traceback, warnings, threading, time\nlogging.basicConfig(level='INFO')\n"
_IN_PYTHON = [
    "try: 1 / 0\nexcept Exception: logging.exception('the cache is unusable')",
    "try: 1 / 0\nexcept Exception: logging.warning('no index', exc_info=True)",
    "def f():\n try: 1 / 0\n except Exception: traceback.print_exc()\nf()",
    "for n in range(2):\n try: 1 / n\n except Exception: traceback.print_exc(); print('Retrying in 1 s', flush=True)",
    "try: 1 / 0\nexcept Exception: traceback.print_exc(); print('Skipping this record', flush=True)",
    "warnings.warn('MemoryError is likely with this batch size')",
    "class A:\n def __del__(self): 1 / 0\nA()",
    "from loguru import logger\ntry: 1 / 0\nexcept Exception: logger.exception('no cache')",
    "from tqdm import tqdm\nfor _ in tqdm(range(99), desc='Killed pairs'): pass",
    "import os, requests, urllib3\ns = requests.Session()\ns.trust_env = False\nlogging.root.setLevel('DEBUG')\n"
    "s.mount('http://', requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(3, status_forcelist=[503])))\n"
    "s.get(os.environ['URL'] + '/reset'); s.get(os.environ['URL'] + '/busy')",
    "import tenacity\nleft = [0, 1]\n"
    "tenacity.retry(before_sleep=tenacity.before_sleep_log(logging.root, 30, True))(lambda: 1 / left.pop(0))()",
    "import multiprocessing as m\nm.log_to_stderr('INFO')\nwith m.Pool(2) as p: p.map(abs, [1])",
]
_CURL = "curl --noproxy '*' --retry 2 --retry-all-errors --retry-delay 1 -o got"
SURVIVED = [
    *(f"python - <<'END'\n{_LOG}{program}\nEND" for program in _IN_PYTHON),
    *(f"{_CURL} {flags} $URL/{fault}" for fault in ("busy", "reset", "cut", "throttled") for flags in ("-f", "-fv")),
    "until python -c 'import os; os.stat(\"ready\")'; do echo 'failed, trying again'; touch ready; done",
    "rm missing.tmp; ls missing.*; mkdir . ; echo done",
    "which nvidia-smi || echo 'nvidia-smi not found'",
    "kill 999999999; echo done",
    "echo x > a; tar -czvf a.tgz $PWD/a; tar -xzvf a.tgz",
    "(echo x | gzip; echo junk) | gzip -dc; true",
    "seq 99999 | gzip -v | zcat | sort -rn | head -1",
    "seq 9 | xz -v | xz -dv; seq 9 | dd of=copy",
    "git init . && git status && git -c user.name=a -c user.email=a@b commit --allow-empty -m 'Aborted idea'",
    "printf 'all:\\n\\t-false\\n\\techo made\\n' | make -f -",
    "perl -we 'my $x; print $x + 1; eval { die \"no\" }; warn $@'",
    "printf 'Killed 12\\nAborted: 0\\nSegmentation faults: 0\\n' | awk '{print}'",
    "find / -maxdepth 1 -name etc; find missing; echo done",
    "python -m venv --without-pip --help",
    "python -X importtime -c 'import json'",
    "set -x; test -e missing || touch made; time sleep 0",
]


def log_of(script, folder):
    with flaky_server() as (url, _):
        env = os.environ | {"URL": url, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        return clean(subprocess.run(["bash", "-c", script], cwd=folder, env=env, check=True, **both).stdout)
