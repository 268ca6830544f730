using System;
using System.Buffers;
using System.Collections.Generic;
using System.Text;
using System.Threading;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>Holds the arguments of one native call in place, until it is disposed.</summary>
internal unsafe class Arguments : IDisposable {
  private static readonly UTF8Encoding Strict = new(false, throwOnInvalidBytes: true);

  private readonly List<MemoryHandle> pins = [];

  public T* Pin<T>(T[] items)
      where T : unmanaged => (T*) Keep(items.AsMemory().Pin());

  public byte* Text(string text) {
    ArgumentNullException.ThrowIfNull(text);
    if (text.Contains('\0')) {
      throw new ArgumentException("A name or a string has the character 0.");
    }
    return Pin(Strict.GetBytes(text + '\0'));
  }

  public byte* TextOrNull(string? text) => text is null ? null : Text(text);

  public byte** Texts(IReadOnlyList<string>? texts) {
    if (texts is null) {
      return null;
    }
    var pointers = new nint[texts.Count];
    for (int i = 0; i < pointers.Length; ++i) {
      pointers[i] = (nint)Text(texts[i]);
    }
    return (byte**)Pin(pointers);
  }

  public View* Views(ReadOnlySpan<Tensor> tensors) {
    var views = new View[tensors.Length];
    for (int i = 0; i < views.Length; ++i) {
      Tensor tensor = tensors[i] ?? throw new ArgumentNullException(nameof(tensors));
      views[i].Data = Keep(tensor.Pin());
      views[i].Type = (int)tensor.Type;
      views[i].Rank = tensor.Sizes.Length;
      views[i].Shape = Pin(tensor.Sizes);
    }
    return Pin(views);
  }

  public virtual void Dispose() => pins.ForEach(pin => pin.Dispose());

  private void* Keep(MemoryHandle pin) {
    pins.Add(pin);
    return pin.Pointer;
  }
}

/// <summary>
/// The same for training, whose handles take one thread at a time and lend memory until the next.
/// </summary>
internal sealed class Turn : Arguments {
  private readonly Handle handle;

  public Turn(Handle handle) {
    this.handle = handle;
    Monitor.Enter(handle);
  }

  public static void Dispose(Handle handle) {
    lock (handle) {
      handle.Dispose();
    }
  }

  public override void Dispose() {
    base.Dispose();
    Monitor.Exit(handle);
  }
}
