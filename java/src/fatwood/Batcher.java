package fatwood;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_DOUBLE;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/**
 * Joins the requests of many callers into batches. No thread waits for an answer. Closing it waits
 * until every accepted request has ended.
 */
public final class Batcher extends Handle {
  /**
   * A request may wait {@code maxDelay} for others to join it. With 0 {@code workers}, the load
   * decides how many batches run at once. Requests in one of the {@code lengthBuckets} are padded.
   */
  public record Options(long maxBatchSize, Duration maxDelay, long maxQueueSize, long workers,
      List<Long> lengthBuckets, String mask, Map<String, Double> padValues) {
    public Options {
      if (maxBatchSize < 1 || maxQueueSize < 1) {
        throw new IllegalArgumentException("maxBatchSize and maxQueueSize must be at least 1.");
      }
      lengthBuckets = List.copyOf(lengthBuckets);
      padValues = Map.copyOf(padValues);
    }

    public Options(long maxBatchSize, Duration maxDelay) {
      this(maxBatchSize, maxDelay, 1024, 0, List.of(), null, Map.of());
    }

    /** A fatwood_batcher_options, whose every field has 8 bytes. */
    private MemorySegment describe(Call call) {
      MemorySegment pads = call.arena.allocate(JAVA_LONG, 2 * padValues.size());
      int place = 0;
      for (var pad : padValues.entrySet()) {
        pads.setAtIndex(ADDRESS, place++, call.address(pad.getKey()));
        pads.setAtIndex(JAVA_DOUBLE, place++, pad.getValue());
      }
      long[] buckets = lengthBuckets.stream().mapToLong(Long::longValue).toArray();
      return call.arena.allocateFrom(JAVA_LONG, 80, maxBatchSize,
          Double.doubleToLongBits(milliseconds(maxDelay)), maxQueueSize, workers,
          call.arena.allocateFrom(JAVA_LONG, buckets).address(), buckets.length,
          call.address(mask).address(), pads.address(), padValues.size());
    }
  }

  /**
   * Each accepted request ends as answered, failed, cancelled or expired. The times are from its
   * submission to its answer.
   */
  public record Statistics(long queueDepth, long answered, long failed, long cancelled,
      long expired, long refused, long batches, long rows, long largestBatch, double p50Ms,
      double p90Ms, double p99Ms) {}

  /** The program needs a batch size that varies. It may be closed afterwards. */
  public Batcher(Program program) {
    this(program, new Options(32, Duration.ZERO));
  }

  public Batcher(Program program, Options options) {
    super("batcher", true, call -> call.pointer("batcher_create", program, options.describe(call)));
  }

  /**
   * What the program would give for these inputs, of one row or several. They are copied before it
   * returns. Cancelling the future withdraws a request whose batch has not started.
   */
  public CompletableFuture<List<Tensor>> submit(Tensor... inputs) {
    return submit(-1, inputs);
  }

  /** The same, for a request that may wait only that long for its batch to start. */
  public CompletableFuture<List<Tensor>> submit(Duration timeout, Tensor... inputs) {
    return submit(Math.max(milliseconds(timeout), 0), inputs);
  }

  /** Later batches use that program, which must take and give the same. */
  public void swap(Program program) {
    check("batcher_swap", this, program);
  }

  /** Empty if requests are joined, and otherwise why each runs alone. */
  public String whyNotJoined() {
    return with(call -> Call.text(call.pointer("batcher_why_not_joined", this)));
  }

  public Statistics statistics() {
    return with(call -> {
      MemorySegment fields = call.arena.allocate(JAVA_LONG, 13);
      fields.set(JAVA_LONG, 0, fields.byteSize());
      call.check("batcher_get_statistics", this, fields);
      long[] n = fields.toArray(JAVA_LONG);
      double[] ms = fields.toArray(JAVA_DOUBLE);
      return new Statistics(
          n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9], ms[10], ms[11], ms[12]);
    });
  }

  private CompletableFuture<List<Tensor>> submit(double timeout, Tensor[] inputs) {
    return new Request(
        call -> call.pointer("batcher_submit", this, null, inputs, (long) inputs.length, timeout))
        .answer();
  }

  private static double milliseconds(Duration time) {
    return time.getSeconds() * 1e3 + time.getNano() / 1e6;
  }
}
