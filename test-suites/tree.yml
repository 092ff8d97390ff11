# Not a test list: what `check-tree` knows about languages, easyblocks and errors. Most values are regular expressions.

# These would make a module find what its users do not get, so they are dropped from the caller's environment.
dropped_variables:
  - LD_(LIBRARY_PATH|PRELOAD|AUDIT|BIND_NOW)|PYTHON\w*|EBPYTHONPREFIXES|VIRTUAL_ENV|CONDA_\w+
  - PERL5?(LIB|OPT)|R_(LIBS\w*|HOME|PROFILE\w*|ENVIRON\w*)|DISPLAY|WAYLAND_DISPLAY
# A warning names these, if the caller has set them.
named_variables: [LD_LIBRARY_PATH, LD_PRELOAD, PYTHONHOME, PERL5LIB, R_LIBS]
variables:
  PYTHONNOUSERSITE: "1"
  # Lmod must not break a path over two lines, or answer from a cache that is out of date.
  LMOD_TERM_WIDTH: "10000"
  LMOD_CACHED_LOADS: "no"
  OMPI_ALLOW_RUN_AS_ROOT: "1"
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1"
  QT_QPA_PLATFORM: offscreen

# They unpack software that was compiled elsewhere.
binary_easyblocks: [binary, packedbinary, tarball, binariestarball, intelbase, rpm, conda, eb_java, eb_cuda, eb_imkl]

# `easyblocks` install extensions of the language, and `alone` a package that is a module of its own. An `exts_filter`
# that does not match `filter` asks for another test than an import. `module` is set by the interpreter's module.
languages:
  Python:
    easyblocks: \w*Python(Package|Bundle)|EB_Python
    alone: \w*PythonPackage
    filter: import %
    module: EBROOTPYTHON
    programs: [python, python3]
    command: PROGRAM -c SCRIPT
    import: import MODULE
    print: print("TEXT")
    # The default name to import is that of the package, in lower case. The easyblocks of these know better.
    lower_case: true
    names: {PyTorch: torch, netcdf4-python: netCDF4, wxPython: wx, Metagenome-Atlas: atlas}
  R:
    easyblocks: RPackage|EB_(R|Rmpi|Rserve|XML|Bioconductor|pbdMPI|pbdSLAP)
    alone: RPackage
    filter: (library|packageVersion)\(
    module: EBROOTR
    programs: [R]
    command: printf '%s\n' SCRIPT | PROGRAM --slave --no-save
    import: suppressMessages(library("MODULE"))
    print: cat("TEXT")
  Perl:
    easyblocks: Perl(Module|Bundle)|EB_Perl
    alone: PerlModule
    filter: perldoc|require|use %
    module: EBROOTPERL
    programs: [perl]
    command: PROGRAM -e SCRIPT
    # Some extensions have only a manual under their own name.
    import: require "FILE.pm" if grep(-f "$_/FILE.pm", @INC) or not grep(-f "$_/FILE.pod" || -f "$_/pods/FILE.pod" || -f "$_/pod/FILE.pod", @INC);
    print: print "TEXT";
    # EasyBuild only looks for the file, and healthy extensions may need an optional one, or refuse a direct `require`.
    only_errors: >-
      Can't locate (FILE(/\S+)?\.pm|loadable object)|Can't load '|undefined symbol|binaries are mismatched|does not match|syntax error|did not return a true value|Missing right curly

# A command or an import with such an error is skipped.
not_on_this_node:
  - error: >-
      (?i)no CUDA-capable device|CUDA driver version is insufficient|cudaError(NoDevice|InsufficientDriver)|CUDA_ERROR_NO_DEVICE|no NVIDIA driver|hipErrorNoDevice|ROCk module is NOT loaded|nvidia-smi: (command )?not found|NVML Shared Library Not Found
    reason: this node has no GPU or no driver for it
  - error: (?i)(cannot|can't|could not|couldn't|unable to) (open|connect to) (an? |the )?(X ?(11)? ?(display|server)|display)|no \$?DISPLAY
    reason: it needs a display

# The commands of a list that end like this were written for the build folder, or say that they cannot run here.
unusable_list_commands: >-
  exited with code 77\b|No rule to make target|no makefile found|No test configuration file|loading 'build.ninja'|(\s\.\.?/\S+|cd: [^/\s]\S*): No such file

# The first that fits names the cause. With a `file`, the module that has it is at fault.
errors:
  - error: '(?P<file>/\S+): version `(?P<version>[\w.]+)'' not found'
    summary: "The library {file} is too old: it lacks {version}."
    advice: restore the newer library
  - error: '(?P<user>[\w+.-]+): undefined symbol: (?P<symbol>\w+)'
    summary: "{user} needs {symbol}, which none of its libraries has."
    advice: restore the libraries that it was built with
  - error: 'No module named ''?(?P<name>[\w.]+)''?'
    summary: The Python module {name} is not found.
    advice: install it again
  - error: there is no package called .(?P<name>[\w.]+)
    summary: The R package {name} is not found.
    advice: install it again
  - error: shared object .(?P<name>[\w.]+\.so). not found
    summary: The library {name} of an R package is not found.
    advice: install it again
  - error: lazy-load database '(?P<file>/[^']+)' is corrupt
    summary: "The file {file} is damaged."
    advice: restore it
  - error: cannot load such file -- (?P<file>\S+)
    summary: The Ruby file {file} is not found.
    advice: install it again
  - error: Can't locate (?P<name>\S+\.pm) in @INC
    summary: The Perl module {name} is not found.
    advice: install it again
  - error: '(?P<name>/\S+): bad interpreter'
    summary: The interpreter {name} is not found.
    advice: install it again
  - error: 'env: .(?P<name>[\w.+-]+).: No such file'
    summary: The interpreter {name} is not found.
    advice: install it again
  - error: '(?P<name>[\w.+-]+): (command )?not found$'
    summary: The command {name} is not found.
    advice: install it again
  - error: 'bash: (line \d+: )?(?P<file>/\S+): Permission denied'
    summary: "{file} may not be used."
    advice: correct its permissions
  - error: '(?P<file>/\S+): cannot execute binary file'
    summary: "{file} is damaged, or is for another processor architecture."
    advice: restore it
