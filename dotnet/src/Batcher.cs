using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>How a <see cref="Batcher"/> joins requests.</summary>
public sealed record BatcherOptions {
  /// <summary>In rows.</summary>
  public int MaxBatchSize { get; init; } = 32;

  /// <summary>How long a request may wait for others to join it.</summary>
  public TimeSpan MaxDelay { get; init; }

  /// <summary>In requests.</summary>
  public int MaxQueueSize { get; init; } = 1024;

  /// <summary>How many batches may run at once. With 0, the load decides.</summary>
  public int Workers { get; init; }

  /// <summary>The longest length of each bucket, rising. One bucket's requests are
  /// padded.</summary>
  public IReadOnlyList<long> LengthBuckets { get; init; } = [];

  /// <summary>The input that marks padded places. If it is null, the names tell.</summary>
  public string ? Mask { get; init; }

  /// <summary>By input. Others are padded with 0.</summary>
  public IReadOnlyDictionary<string, double> PadValues {
    get; init;
  } = new Dictionary<string, double>();
}

/// <summary>
/// What a batcher has done. Each accepted request ends as answered, failed, cancelled or expired.
/// The times are from its submission to its answer.
/// </summary>
[StructLayout(LayoutKind.Sequential)]
public readonly record struct BatcherStatistics(long QueueDepth, long Answered, long Failed,
                                                long Cancelled, long Expired, long Refused,
                                                long Batches, long Rows, long LargestBatch,
                                                double P50Ms, double P90Ms, double P99Ms);

/// <summary>Joins the requests of many callers into batches. No thread waits for an
/// answer.</summary>
public sealed class Batcher : IDisposable {
  private readonly BatcherHandle handle;

  /// <summary>The program needs a batch size that varies. It may be disposed afterwards.</summary>
  public unsafe Batcher(InferenceProgram program, BatcherOptions? options = null) {
    options ??= new();
    ArgumentOutOfRangeException.ThrowIfNegativeOrZero(options.MaxBatchSize);
    ArgumentOutOfRangeException.ThrowIfNegativeOrZero(options.MaxQueueSize);
    using var held = new Arguments();
    var pads = new List<PadValue>();
    foreach ((string input, double value) in options.PadValues) {
      pads.Add(new PadValue { Input = held.Text(input), Value = value });
    }
    var own = new Options {
      Size = sizeof(Options),
      MaxBatchSize = options.MaxBatchSize,
      MaxDelayMs = options.MaxDelay.TotalMilliseconds,
      MaxQueueSize = options.MaxQueueSize,
      Workers = options.Workers,
      LengthBuckets = held.Pin(options.LengthBuckets.ToArray()),
      BucketCount = options.LengthBuckets.Count,
      Mask = held.TextOrNull(options.Mask),
      PadValues = held.Pin(pads.ToArray()),
      PadValueCount = pads.Count,
    };
    Check(fatwood_batcher_create(program.Handle, &own, out handle));
  }

  /// <summary>Empty if requests are joined, and otherwise why each runs alone.</summary>
  public unsafe string WhyNotJoined {
    get {
      Check(fatwood_batcher_why_not_joined(handle, out byte* reason));
      return Text(reason);
    }
  }

  /// <summary>The counts so far.</summary>
  public unsafe BatcherStatistics Statistics {
    get {
      var statistics = new Statistics { Size = sizeof(Statistics) };
      Check(fatwood_batcher_get_statistics(handle, &statistics));
      return statistics.Values;
    }
  }

  /// <summary>Gives what the program would for these inputs, of one row or several.</summary>
  public Task<Tensor[]> RunAsync(params Tensor[] inputs) => RunAsync(inputs, null);

  /// <summary>The same. The inputs are copied before it returns.</summary>
  /// <param name="inputs">By position.</param>
  /// <param name="timeout">How long it may wait for its batch to start. Null is no limit.</param>
  /// <param name="cancellation">Cancels it, unless its batch has started.</param>
  public async Task<Tensor[]> RunAsync(Tensor[] inputs, TimeSpan? timeout,
                                       CancellationToken cancellation = default) {
    cancellation.ThrowIfCancellationRequested();
    using RequestHandle request = Submit(inputs, timeout);
    using (cancellation.Register(() => Cancel(request))) {
      await EndOf(request).ConfigureAwait(false);
    }
    int status = fatwood_request_wait(request, out var outputs);
    if (status == (int)Status.Cancelled) {
      throw new OperationCanceledException(cancellation);
    }
    Check(status);
    return Tensor.CopiesOf(outputs);
  }

  /// <summary>Later batches use that program, which must take and give the same.</summary>
  public void Swap(InferenceProgram program) => Check(fatwood_batcher_swap(handle, program.Handle));

  /// <summary>Waits until every accepted request has its answer.</summary>
  public void Dispose() {
    lock (handle) {
      if (!handle.IsClosed) {
        Check(fatwood_batcher_close(handle));
        handle.Dispose();
      }
    }
  }

  private unsafe RequestHandle Submit(Tensor[] inputs, TimeSpan? timeout) {
    bool isLimited = timeout.HasValue && timeout != Timeout.InfiniteTimeSpan;
    double limit = isLimited ? Math.Max(timeout!.Value.TotalMilliseconds, 0) : -1;
    using var held = new Arguments();
    Check(fatwood_batcher_submit(handle, null, held.Views(inputs), inputs.Length, limit,
                                 out var request));
    return request;
  }

  private static unsafe void Cancel(RequestHandle request) => fatwood_request_cancel(request, null);

  // The caller's code must not run on the batcher's thread.
  private static unsafe Task EndOf(RequestHandle request) {
    var end = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
    Check(fatwood_request_on_done(request, &OnDone, GCHandle.ToIntPtr(GCHandle.Alloc(end))));
    return end.Task;
  }

  [UnmanagedCallersOnly]
  private static void OnDone(nint context) {
    GCHandle kept = GCHandle.FromIntPtr(context);
    var end = (TaskCompletionSource)kept.Target!;
    kept.Free();
    end.SetResult();
  }
}
