package fatwood;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_FLOAT;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.Arrays;

/** A row-major array in host memory. It needs no closing. */
@SuppressWarnings("restricted")
public final class Tensor {
  /** The values of fatwood_type, in its order. */
  public enum Type {
    FLOAT32(4),
    FLOAT64(8),
    FLOAT16(2),
    BFLOAT16(2),
    INT64(8),
    INT32(4),
    INT16(2),
    INT8(1),
    UINT8(1),
    BOOL(1);

    private final int width;

    Type(int width) {
      this.width = width;
    }

    /** Null for a type that the C API lacks. */
    static Type of(int code) {
      return code == 0 ? null : values()[code - 1];
    }
  }

  // The layout of fatwood_tensor. A fatwood_port has its type, rank and shape in the same places.
  static final long BYTES = 40;
  static final long TYPE = 8;
  private static final long RANK = 12;
  private static final long SHAPE = 16;

  private final Type type;
  private final long[] shape;
  private final MemorySegment data;

  /**
   * A view of {@code data}, which native calls read in place. Data on the Java heap is copied for
   * each call. The segment's arena must stay open during a call.
   */
  public Tensor(Type type, MemorySegment data, long... shape) {
    this.type = type;
    this.shape = shape.clone();
    this.data = data;
    if (Arrays.stream(this.shape).anyMatch(size -> size < 0)
        || bytes(type, this.shape) != data.byteSize()) {
      throw new IllegalArgumentException(
          "A tensor of " + this + " does not have " + data.byteSize() + " bytes.");
    }
  }

  public static Tensor of(float[] data, long... shape) {
    return new Tensor(Type.FLOAT32, MemorySegment.ofArray(data), shape);
  }

  public static Tensor of(long[] data, long... shape) {
    return new Tensor(Type.INT64, MemorySegment.ofArray(data), shape);
  }

  public Type type() {
    return type;
  }

  public long[] shape() {
    return shape.clone();
  }

  public MemorySegment data() {
    return data;
  }

  public float[] floats() {
    return dataOf(Type.FLOAT32).toArray(JAVA_FLOAT);
  }

  public long[] longs() {
    return dataOf(Type.INT64).toArray(JAVA_LONG);
  }

  @Override
  public String toString() {
    return type + Arrays.toString(shape);
  }

  private MemorySegment dataOf(Type wanted) {
    if (type != wanted) {
      throw new IllegalStateException("The tensor is " + this + ", and not " + wanted + ".");
    }
    return data;
  }

  private static long bytes(Type type, long[] shape) {
    return Arrays.stream(shape).reduce(type.width, Math::multiplyExact);
  }

  /** Fills a fatwood_tensor that is all zeros. */
  void describe(MemorySegment view, Arena arena) {
    if (!data.scope().isAlive()) {
      throw new IllegalStateException("The arena of the tensor " + this + " is closed.");
    }
    view.set(
        ADDRESS, 0, data.isNative() ? data : arena.allocate(data.byteSize(), 64).copyFrom(data));
    view.set(JAVA_INT, TYPE, type.ordinal() + 1);
    view.set(JAVA_INT, RANK, shape.length);
    view.set(ADDRESS, SHAPE, arena.allocateFrom(JAVA_LONG, shape));
  }

  static long[] shapeOf(MemorySegment view) {
    return view.get(ADDRESS, SHAPE).reinterpret(8L * view.get(JAVA_INT, RANK)).toArray(JAVA_LONG);
  }

  /** On the heap, so that the collector sees its size. */
  static Tensor copyOf(MemorySegment view) {
    Type type = Type.of(view.get(JAVA_INT, TYPE));
    long[] shape = shapeOf(view);
    long size = bytes(type, shape);
    MemorySegment copy = MemorySegment.ofArray(new long[Math.toIntExact((size + 7) / 8)]);
    copy.copyFrom(view.get(ADDRESS, 0).reinterpret(size));
    return new Tensor(type, copy.asSlice(0, size), shape);
  }
}
