// The numbers of the fields and values that we use in Perfetto's perfetto_trace.proto.
#pragma once

namespace fatwood::profiler::perfetto {

struct Trace {
  static constexpr int kPacket = 1;
};
struct TracePacket {
  static constexpr int kTimestamp = 8, kSequenceId = 10, kTrackEvent = 11, kInternedData = 12,
                       kSequenceFlags = 13, kTrackDescriptor = 60;
  static constexpr int kStateCleared = 1, kNeedsState = 2;
};
struct TrackDescriptor {
  static constexpr int kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParentUuid = 5;
};
struct ProcessDescriptor {
  static constexpr int kPid = 1, kName = 6, kLabels = 8;
};
struct ThreadDescriptor {
  static constexpr int kPid = 1, kTid = 2, kName = 5;
};
struct InternedData {
  static constexpr int kCategories = 1, kEventNames = 2, kAnnotationNames = 3;
  static constexpr int kIid = 1, kName = 2;  // In each of those.
};
struct TrackEvent {
  static constexpr int kCategoryIids = 3, kAnnotations = 4, kType = 9, kNameIid = 10,
                       kTrackUuid = 11, kFlowIds = 47, kTerminatingFlowIds = 48;
  static constexpr int kSliceBegin = 1, kSliceEnd = 2, kInstant = 3;
};
struct DebugAnnotation {
  static constexpr int kNameIid = 1, kBool = 2, kInt = 4, kString = 6;
};

}  // namespace fatwood::profiler::perfetto
