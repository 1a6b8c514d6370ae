// NVRTC, modules and launches. An image is the kernel's source, which g++ compiles when the driver loads it.
#include <dlfcn.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "standin.h"

using std::string;

static const int ARCHITECTURES[] = {70, 75, 80, 86, 89, 90, 100, 120};

// Ends the source of a kernel that was compiled to flush denormal numbers.
static const char FLUSHES[] = "// --ftz=true\n";

struct Program {
    string source, image, log;
    bool machine_code;
};

API nvrtcVersion(int* major, int* minor) { return *major = *minor = 0, OK; }
API nvrtcGetNumSupportedArchs(int* count) { return *count = sizeof ARCHITECTURES / sizeof(int), OK; }
API nvrtcGetSupportedArchs(int* list) { return memcpy(list, ARCHITECTURES, sizeof ARCHITECTURES), OK; }
API nvrtcDestroyProgram(Program** program) { return delete *program, OK; }

API nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
    return *program = new Program{source, "", "", false}, OK;
}

API nvrtcCompileProgram(Program* program, int count, const char** options) {
    enum { INVALID_OPTION = 5 };
    int architecture = 0;
    for (int k = 0; k < count; k++) {
        program->machine_code |= sscanf(options[k], "--gpu-architecture=sm_%d", &architecture) == 1;
        if (!strcmp(options[k], "--ftz=true")) program->source += FLUSHES;
        sscanf(options[k], "--gpu-architecture=compute_%d", &architecture);
    }
    for (int known : ARCHITECTURES) {
        if (known != architecture) continue;
        note("compile");
        program->image = (program->machine_code ? "sm_" : "compute_") + std::to_string(known) + "\n" + program->source;
        return OK;
    }
    program->log = "unknown architecture";
    return refuse(INVALID_OPTION, __func__, program->log.c_str());
}

static int give(const string& text, char* to) { return memcpy(to, text.c_str(), text.size() + 1), OK; }

API nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, OK; }
API nvrtcGetProgramLog(Program* program, char* to) { return give(program->log, to); }
API nvrtcGetPTXSize(Program* program, size_t* size) { return *size = program->image.size() + 1, OK; }
API nvrtcGetPTX(Program* program, char* to) { return give(program->image, to); }
API nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->machine_code ? program->image.size() + 1 : 0, OK; }
API nvrtcGetCUBIN(Program* program, char* to) { return give(program->image, to); }

struct Module {
    Context* context;
    string source;
    int architecture;
};

struct Function {
    Context* context;
    const KernelImage* image;
    // Unlike a GPU, the CPU then flushes f64 too.
    bool flushes;
};

API cuModuleLoadData(Module** module, const char* image) {
    REQUIRE(current, INVALID_CONTEXT, "no context is current");
    int architecture = 0, card = setting("STANDIN_ARCH", 90);
    bool machine_code = sscanf(image, "sm_%d", &architecture) == 1;
    REQUIRE(machine_code || sscanf(image, "compute_%d", &architecture) == 1, INVALID_IMAGE, "this is no image");
    REQUIRE(architecture <= card && (!machine_code || architecture / 10 == card / 10), NO_BINARY_FOR_GPU, "it is for another GPU");
    return *module = new Module{current, strchr(image, '\n') + 1, architecture}, OK;
}

// Turns each `asm` statement with one of these texts and constraints into a call. g++ refuses any other PTX.
static string without_ptx(string source) {
    static const char* const KNOWN[][3] = {
        {"ptx_round", "cvt.rna.tf32.f32 %0, %1;", "=rf"},
        {"ptx_multiply",
         "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};",
         "+f+f+f+frrrrrr"},
    };
    for (size_t start = 0; (start = source.find(" asm", start)) != string::npos; start++) {
        size_t end = source.find(");", start), at = source.find('(', start);
        string quoted[2], operands;
        // The number of colons so far says whether a string is the text or a constraint.
        for (int colons = 0; ++at < end && end != string::npos;) {
            if (source[at] == '"') {
                while (++at < end && source[at] != '"') quoted[colons > 0] += source[at];
            } else if (source[at] == ':') {
                operands += colons++ ? "," : "";
            } else {
                operands += source[at];
            }
        }
        for (auto [function, text, constraints] : KNOWN) {
            if (quoted[0] != text || quoted[1] != constraints) continue;
            source.replace(start, end - start, string(" ") + function + "(" + operands);
        }
    }
    return source;
}

static bool save(const string& path, const string& text) {
    FILE* file = fopen(path.c_str(), "w");
    return file && fputs(text.c_str(), file) >= 0 && fclose(file) == 0;
}

API cuModuleGetFunction(Function** function, Module* module, const char* name) {
    string home = getenv("STANDIN_HOME"), stem = home + "/kernel-" + std::to_string(std::hash<string>()(module->source));
    string architecture = std::to_string(module->architecture * 10);
    string library = stem + "-" + architecture + ".so", own = stem + "-" + std::to_string(getpid());
    if (access(library.c_str(), R_OK)) {
        string text = without_ptx(module->source) + "\nEXPORT_KERNEL(" + name + ")\n";
        REQUIRE(save(own + ".cpp", text), INVALID_IMAGE, "STANDIN_HOME cannot be written");
        // Only the products repay optimising.
        string command = "g++ -std=c++17 -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fno-strict-aliasing "
                         "-fno-exceptions -fno-gnu-unique " + string(module->source.find("product<") != string::npos ? "-O1" : "-Og") +
                         " -D__CUDA_ARCH__=" + architecture + " -include '" + home + "/prelude.h' '" + own + ".cpp' -o '" + own + ".so'";
        REQUIRE(system(command.c_str()) == 0, INVALID_IMAGE, "g++ cannot compile the kernel");
        // The source is kept for the test with the real NVRTC.
        save(own + ".cpp", module->source);
        rename((own + ".cpp").c_str(), (stem + ".cu").c_str());
        rename((own + ".so").c_str(), library.c_str());
    }
    void* opened = dlopen(library.c_str(), RTLD_NOW);
    REQUIRE(opened, INVALID_IMAGE, dlerror());
    note("load " + stem + ".cu");
    bool flushes = module->source.find(FLUSHES) != string::npos;
    return *function = new Function{module->context, (const KernelImage*)dlsym(opened, "kernel_image"), flushes}, OK;
}

API cuLaunchKernel(Function* function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream, void** arguments, void**) {
    PASS_ON(check_stream(stream, __func__));
    const KernelImage* image = function->image;
    REQUIRE(function->context == current, INVALID_HANDLE, "the kernel is of another context");
    REQUIRE(blocks > 0 && blocks <= 0x7fffffff, INVALID_VALUE, "the grid has a wrong size");
    REQUIRE(threads > 0 && threads <= 1024 && threads <= *image->most_threads, INVALID_VALUE, "the block has a wrong size");
    REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && !shared_bytes, INVALID_VALUE, "only x is provided");
    REQUIRE(image->argument_bytes <= 4096, INVALID_VALUE, "the argument is too large");
    string argument((const char*)arguments[0], image->argument_bytes);
    return enqueue(stream, "launch " + std::to_string(blocks), [=] {
        constexpr unsigned FLUSH_RESULTS_AND_OPERANDS = 0x8040;
        unsigned mode = _mm_getcsr();
        if (function->flushes) _mm_setcsr(mode | FLUSH_RESULTS_AND_OPERANDS);
        run_grid(*image, blocks, threads, argument.data());
        _mm_setcsr(mode);
    });
}
