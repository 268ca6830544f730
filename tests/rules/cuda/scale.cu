static __global__ void scale_kernel(int* value) { *value *= 1000 + FACTOR; }

extern "C" int scale(int* value) {
  if (value) {
    scale_kernel<<<1, 1>>>(value);
  }
  return FACTOR;
}
