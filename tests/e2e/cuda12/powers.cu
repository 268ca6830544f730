static_assert(CUDART_VERSION == 12080);
#ifdef __NVCC__
static_assert(__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 8);
#endif

// pow comes from the toolkit's libdevice.
extern "C" __global__ void power_kernel(double* value) { *value = pow(value[0], value[1]); }

extern "C" void launch_power(double* value) { power_kernel<<<1, 1>>>(value); }
