package fatwood;

/** A failure of the native library, or of loading it. */
public final class FatwoodException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The values of fatwood_status, in its order. */
  public enum Status {
    INVALID_ARGUMENT,
    NOT_BUILT,
    CANNOT_ACCESS,
    BAD_FILE,
    OUT_OF_MEMORY,
    FAILED,
    QUEUE_FULL,
    CLOSED,
    DEADLINE_PASSED,
    CANCELLED
  }

  private final Status status;

  FatwoodException(Status status, String message) {
    super(message);
    this.status = status;
  }

  public Status status() {
    return status;
  }
}
