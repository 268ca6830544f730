// What harness.py calls: directly, or on another platform through server.cpp.
#pragma once

#include <cstdint>

extern "C" {

void reset();
int instruction_set();
int arm_dots();
void set_threads(int64_t count);
const char* rows();

void push_none();
void push_bool(bool value);
void push_integer(int64_t value);
void push_real(double value);
void push_type(const char* name);
void push_device();
void push_text(const char* text);
void push_tensor(void* memory, int64_t bytes, const char* type, int64_t rank, const int64_t* sizes,
                 const int64_t* strides, int64_t offset, bool is_unchanging);
void join_list(int64_t count);

const char* call(const char* op, bool may_decline, const char* wanted, uint64_t key);
const char* result_tensor(int64_t index, int64_t* words);
double result_number(int64_t index);

}  // extern "C"
