using System;
using System.Buffers;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>The type of a tensor's elements. These are the values of <c>fatwood_type</c>.</summary>
public enum ElementType {
  /// <summary>One that the C API has no name for.</summary>
  Other,
  /// <summary><c>float</c></summary>
  Float32,
  /// <summary><c>double</c></summary>
  Float64,
  /// <summary><c>Half</c></summary>
  Float16,
  /// <summary>The upper half of a <c>float</c>'s bits, as a <c>ushort</c>.</summary>
  BFloat16,
  /// <summary><c>long</c></summary>
  Int64,
  /// <summary><c>int</c></summary>
  Int32,
  /// <summary><c>short</c></summary>
  Int16,
  /// <summary><c>sbyte</c></summary>
  Int8,
  /// <summary><c>byte</c></summary>
  UInt8,
  /// <summary><c>bool</c></summary>
  Bool,
}

/// <summary>A row-major array in managed memory. It needs no disposing.</summary>
public abstract class Tensor {
  // In the order of ElementType.
  private static readonly Type[] Types = [
    typeof(void), typeof(float), typeof(double), typeof(Half), typeof(ushort), typeof(long),
    typeof(int), typeof(short), typeof(sbyte), typeof(byte), typeof(bool)
  ];

  private Tensor(ElementType type, long[] sizes) {
    Type = type;
    Sizes = sizes;
  }

  /// <summary>The type of its elements.</summary>
  public ElementType Type { get; }

  /// <summary>Its size along each dimension.</summary>
  public ReadOnlySpan<long> Shape => Sizes;

  internal long[] Sizes { get; }

  /// <summary>A view of <paramref name="data"/>, which native calls read in place.</summary>
  public static Tensor Of<T>(ReadOnlyMemory<T> data, params ReadOnlySpan<long> shape)
      where T : unmanaged {
    CheckShape(shape, data.Length);
    return new Typed<T>(data, shape.ToArray());
  }

  /// <summary>The same for an array.</summary>
  public static Tensor Of<T>(T[] data, params ReadOnlySpan<long> shape)
      where T : unmanaged {
    ArgumentNullException.ThrowIfNull(data);
    return Of<T>(new ReadOnlyMemory<T>(data), shape);
  }

  /// <summary>A copy of <paramref name="data"/>.</summary>
  public static Tensor Copy<T>(ReadOnlySpan<T> data, params ReadOnlySpan<long> shape)
      where T : unmanaged {
    return Of(data.ToArray(), shape);
  }

  /// <summary>Its elements. <typeparamref name="T"/> must be their type.</summary>
  public ReadOnlySpan<T> AsSpan<T>()
      where T : unmanaged {
    return this is Typed<T> typed ? typed.Data.Span
                                  : throw new InvalidOperationException(
                                        $"The tensor is {this}, and not {TypeOf<T>()}.");
  }

  /// <summary>Such as <c>Float32[1, 64]</c>.</summary>
  public override string ToString() => $"{Type}[{string.Join(", ", Sizes)}]";

  internal abstract MemoryHandle Pin();

  internal static ElementType TypeOf<T>() {
    int index = Array.IndexOf(Types, typeof(T));
    return index > 0 ? (ElementType)index
                     : throw new ArgumentException($"A tensor cannot hold {typeof(T)}.");
  }

  internal static void CheckShape(ReadOnlySpan<long> shape, int length) {
    if (CountOf(shape) != length) {
      string sizes = string.Join(", ", shape.ToArray());
      throw new ArgumentException($"A tensor of [{sizes}] does not have {length} elements.");
    }
  }

  internal static unsafe ReadOnlySpan<T> ElementsOf<T>(View view)
      where T : unmanaged {
    long count = CountOf(new ReadOnlySpan<long>(view.Shape, view.Rank));
    return count <= Array.MaxLength
               ? new ReadOnlySpan<T>(view.Data, (int)count)
               : throw new NotSupportedException("A result has more elements than an array can.");
  }

  internal static Tensor CopyOf(View view) => (ElementType)view.Type switch {
    ElementType.Float32 => CopyOf<float>(view),
    ElementType.Float64 => CopyOf<double>(view),
    ElementType.Float16 => CopyOf<Half>(view),
    ElementType.BFloat16 => CopyOf<ushort>(view),
    ElementType.Int64 => CopyOf<long>(view),
    ElementType.Int32 => CopyOf<int>(view),
    ElementType.Int16 => CopyOf<short>(view),
    ElementType.Int8 => CopyOf<sbyte>(view),
    ElementType.UInt8 => CopyOf<byte>(view),
    ElementType.Bool => CopyOf<bool>(view),
    _ => throw new NotSupportedException("A result has a type that C# has no name for."),
  };

  internal static unsafe Tensor[] CopiesOf(View* views, nint count) {
    var copies = new Tensor[count];
    for (int i = 0; i < count; ++i) {
      copies[i] = CopyOf(views[i]);
    }
    return copies;
  }

  /// <summary>It frees them.</summary>
  internal static unsafe Tensor[] CopiesOf(OutputsHandle outputs) {
    using (outputs) {
      Check(fatwood_outputs_tensors(outputs, out View * views, out nint count));
      return CopiesOf(views, count);
    }
  }

  private static unsafe Tensor CopyOf<T>(View view)
      where T : unmanaged {
    return Copy(ElementsOf<T>(view), new ReadOnlySpan<long>(view.Shape, view.Rank));
  }

  // It is -1 for a negative size, and stops growing past what any array holds.
  private static long CountOf(ReadOnlySpan<long> shape) {
    const long tooMany = 1L << 31;
    long count = 1;
    foreach (long size in shape) {
      if (size < 0) {
        return -1;
      }
      count = Math.Min(count * Math.Min(size, tooMany), tooMany);
    }
    return count;
  }

  private sealed class Typed<T>(ReadOnlyMemory<T> data, long[] sizes) : Tensor
  (TypeOf<T>(), sizes) {
    public ReadOnlyMemory<T> Data { get; } = data;

    internal override MemoryHandle Pin() => Data.Pin();
  }
}
