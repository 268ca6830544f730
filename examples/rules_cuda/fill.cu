static __global__ void fill_kernel(float* values, float value) { values[blockIdx.x] = value; }

void fill(float* values, unsigned count, float value, cudaStream_t stream) {
  fill_kernel<<<count, 1, 0, stream>>>(values, value);
}
