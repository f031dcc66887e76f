from dpgrade_bootstrap import main

if __name__ == "__main__":
    main()
