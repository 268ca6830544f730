"""Reads both kinds of trace into one form, with Perfetto's own schema and with `json`."""

import json
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Slice:
    name: str
    kind: str
    pid: int
    track: object  # A thread's id, or the name of another track.
    start: int  # Nanoseconds since 1970.
    end: int
    args: dict
    flow: int | None = None
    parent: "Slice | None" = field(default=None, repr=False)

    @property
    def path(self):
        return (*self.parent.path, self.name) if self.parent else (self.name,)


@dataclass
class Trace:
    slices: list
    processes: dict  # Their names, by pid.
    labels: list

    def named(self, name, kind=None):
        return [s for s in self.slices if s.name == name and kind in (None, s.kind)]


def _read_perfetto(path):
    from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as schema

    trace = Trace([], {}, [])
    places, stacks, tables = {}, defaultdict(list), {}
    for packet in schema.Trace.FromString(path.read_bytes()).packet:
        sequence = packet.trusted_packet_sequence_id
        if packet.sequence_flags & packet.SEQ_INCREMENTAL_STATE_CLEARED:
            data = packet.interned_data
            parts = (data.event_names, data.event_categories, data.debug_annotation_names)
            tables[sequence] = [{entry.iid: entry.name for entry in part} for part in parts]
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in places
            if track.HasField("process"):
                assert track.process.pid not in trace.processes
                trace.processes[track.process.pid] = track.process.process_name
                trace.labels += track.process.process_labels
                places[track.uuid] = (track.process.pid, None)
            elif track.HasField("thread"):
                places[track.uuid] = (track.thread.pid, track.thread.tid)
            else:
                places[track.uuid] = (places[track.parent_uuid][0], track.name)
        if packet.HasField("track_event"):
            event, time = packet.track_event, packet.timestamp
            stack, (names, kinds, keys) = stacks[event.track_uuid], tables[sequence]
            if event.type == event.TYPE_SLICE_END:
                stack.pop().end = time
                continue
            args = {
                keys[each.name_iid]: getattr(each, each.WhichOneof("value"))
                for each in event.debug_annotations
            }
            if "shapes" in args:
                args["shapes"] = json.loads(args["shapes"])
            label = (names[event.name_iid], kinds[event.category_iids[0]])
            new = Slice(*label, *places[event.track_uuid], time, time, args)
            new.flow = next(iter([*event.flow_ids, *event.terminating_flow_ids]), None)
            new.parent = stack[-1] if stack else None
            trace.slices.append(new)
            if event.type == event.TYPE_SLICE_BEGIN:
                stack.append(new)
    assert not any(stacks.values())
    return trace


def _read_json(path):
    whole = json.loads(path.read_bytes().decode())
    trace = Trace([], {}, [])
    names, stacks = {}, defaultdict(list)
    for event in whole["traceEvents"]:
        place, args = (event["pid"], event.get("tid")), event.get("args", {})
        if event["ph"] in "sf":
            trace.slices[-1].flow = event["id"]
        elif event["ph"] != "M":
            start = whole["baseTimeNanoseconds"] + round(event["ts"] * 1000)
            end = start + round(event.get("dur", 0) * 1000)
            track = place[1] if place[1] < 1 << 22 else names[place]
            new = Slice(event["name"], event["cat"], place[0], track, start, end, args)
            stack = stacks[place]
            while stack and stack[-1].end <= start:
                stack.pop()
            new.parent = stack[-1] if stack else None
            stack.append(new)
            trace.slices.append(new)
        elif event["name"] == "process_name":
            assert event["pid"] not in trace.processes
            trace.processes[event["pid"]] = args["name"]
        elif event["name"] == "process_labels":
            trace.labels.append(args["labels"])
        else:
            names[place] = args["name"]
    return trace


def read(path):
    trace = (_read_json if path.suffix.lower() == ".json" else _read_perfetto)(path)
    for each in trace.slices:
        outer = each.parent or each
        assert outer.start <= each.start <= each.end <= outer.end, (outer, each)
    return trace


def trace_of(profile, suffix=".json"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace" + suffix)
        profile.export(path)
        return read(path)
