"""The program with which a pod starts. Nothing of ours is in the image, so it fetches the runner."""

from rankmedic.model.engines import POD_HOME
from rankmedic.model.messages import REFUSAL

# Any Python 3 must be able to run it. It waits for the logging folder, since a mesh's proxy may not be up yet.
BOOT = f"""
import hashlib, json, os, sys, time
folder, runner, checksum, version = sys.argv[1:5]
try:
    own, needed = sys.version_info[:2], tuple(map(int, version.rstrip("+").split(".")))
    step = "the image has Python %d.%d, and the work needs %s" % (own + (version,))
    assert own >= needed if version.endswith("+") else own == needed, "use another image"
    step = "the pod cannot read the logging folder"
    import fsspec.core
    deadline = time.time() + 60
    while True:
        try:
            fs, root = fsspec.core.url_to_fs(folder, **json.loads(os.environ["RANKMEDIC_STORAGE"]))
            data = fs.cat_file(root + "/" + runner)
            break
        except Exception as error:
            if isinstance(error, (FileNotFoundError, PermissionError, ImportError)) or time.time() > deadline:
                raise
            time.sleep(2)
    assert hashlib.sha256(data).hexdigest() == checksum, "the runner has been changed"
except Exception as error:
    sys.exit("{REFUSAL} %s: %s: %s" % (step, type(error).__name__, error))
with open("{POD_HOME}/runner.zip", "wb") as file:
    file.write(data)
sys.path.insert(0, file.name)
from rankmedic.runner.nodes.pod import main
main(fs, root, *sys.argv[5:])
"""
