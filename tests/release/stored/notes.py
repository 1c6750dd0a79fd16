"""What a release's scripts stored, noted as they hand it over. Nothing here is read back from a server."""

import copy
import time

import numpy as np

from tests.release.stored import training


class RunNotes:
    """Does what the `Run` does, and notes it in `entry`, which `checks.run` reads."""

    def __init__(self, **fields):
        self.run = None
        self.entry = {
            "fields": fields,
            "series": {},
            "superseded": {},
            "kept": {},
            "pruned": [],
            "media": [],
            "console": [],
            "began": time.time(),
        }

    def note_points(self, name, steps, values, times=None):
        series = self.entry["series"].setdefault(name, {"points": []})
        series["points"] += [[step, float(value).hex()] for step, value in zip(steps, values, strict=True)]
        if times:
            series.setdefault("times", []).extend(times)

    def log(self, values, step):
        self.run.log(values, step=step)
        for name, value in values.items():
            self.note_points(name, [step], [value])

    def print(self, text):
        print(text)
        self.entry["console"].append(f"{text}\n")

    def save(self, state, step, metrics):
        self.run.save(state, step=step, metrics=metrics)
        self._note_checkpoint(step, metrics, state=training.values(state))

    def save_files(self, folder, files, step, metrics):
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        self.run.save_files(folder, step=step, metrics=metrics)
        self._note_checkpoint(step, metrics, files={path: content.hex() for path, content in files.items()})

    def _note_checkpoint(self, step, metrics, **content):
        for name, value in metrics.items():
            self.note_points(name, [step], [value])
        self.entry["kept"][step] = {"fields": {"step": step, "metrics": metrics}, **content}

    def log_media(self, folder, step):
        pixels = [[[step, 40 * row, 80 * column] for column in range(3)] for row in range(2)]
        text, content = f"Sample <{step}> ✓", bytes(range(step, step + 100))
        (folder / "table.bin").write_bytes(content)
        self.run.log_file("a/table", folder / "table.bin", step=step)
        self.run.log_image("b/picture", np.array(pixels, "uint8"), step=step, caption="a seven")
        self.run.log_text("c/sample", text, step=step)
        self.entry["media"] += [
            {"name": "a/table", "kind": "file", "step": step, "caption": None, "bytes": content.hex()},
            {"name": "b/picture", "kind": "image", "step": step, "caption": "a seven", "pixels": pixels},
            {"name": "c/sample", "kind": "text", "step": step, "caption": None, "bytes": text.encode().hex()},
        ]

    def rewind(self, step):
        for name, series in self.entry["series"].items():
            if later := [point for point in series["points"] if point[0] > step]:
                self.entry["superseded"][name] = {"points": later}
                series["points"] = [point for point in series["points"] if point[0] <= step]

    def keep_only(self, kept_by):
        """What the policy is to leave, worked out by hand: why each step is kept."""
        self.entry["pruned"] = sorted({*self.entry["pruned"], *self.entry["kept"]} - {*kept_by})
        self.entry["kept"] = {step: self.entry["kept"][step] for step in sorted(kept_by)}
        for step, why in kept_by.items():
            self.entry["kept"][step]["fields"]["kept_by"] = why

    def branch(self, step, **fields):
        """The notes of a fork from the checkpoint at `step`."""
        fork = RunNotes(**fields)
        fork.entry |= {"series": copy.deepcopy(self.entry["series"]), "began": self.entry["began"]}
        fork.rewind(step)
        reached = {name: series for name, series in fork.entry["series"].items() if series["points"]}
        fork.entry |= {"series": reached, "superseded": {}}
        return fork
