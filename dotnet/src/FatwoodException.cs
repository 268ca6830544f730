using System;

namespace Fatwood;

/// <summary>Why a native call failed. These are the values of <c>fatwood_status</c>.</summary>
public enum Status {
  /// <summary>An argument is wrong, such as an input of another shape.</summary>
  InvalidArgument = 1,
  /// <summary>The library lacks that part.</summary>
  NotBuilt,
  /// <summary>The system refused to read or write a file.</summary>
  CannotAccess,
  /// <summary>A file is damaged, too new, of another kind or not portable.</summary>
  BadFile,
  /// <summary>There is not enough memory.</summary>
  OutOfMemory,
  /// <summary>Any other failure, such as an index out of range.</summary>
  Failed,
  /// <summary>A batcher's queue is full.</summary>
  QueueFull,
  /// <summary>A batcher is closed.</summary>
  Closed,
  /// <summary>A request waited past its timeout.</summary>
  DeadlinePassed,
  /// <summary>A request was cancelled.</summary>
  Cancelled,
}

/// <summary>A failure of the native library.</summary>
public sealed class FatwoodException : Exception {
  internal FatwoodException(Status status, string message) : base(message) {
    Status = status;
  }

  /// <summary>Its kind.</summary>
  public Status Status { get; }
}
